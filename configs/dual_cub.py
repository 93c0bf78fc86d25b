"""The recipe of dual_mini on CUB.

    fsl-jax train --config=dual_cub

The paper reports 97.23 / 98.56, on overlapping classes (5-way 1-shot / 5-shot).
This is a job for an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_mini")
    config.data.name = "cub"
    config.pretrain.steps = 350  # The same 50 epochs.
    config.episodes.steps = 2000
    return config
