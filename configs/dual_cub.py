"""The recipe of dual_cifar_fs on CUB, at 160 px.

    fsl-jax train --config=dual_cub

The paper reports 97.23 / 98.56, on overlapping classes (5-way 1-shot / 5-shot).
This is a job for an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_cifar_fs")
    config.data.name = "cub"
    config.model.image_size = 160  # Far better than 84 on miniImageNet's validation classes.
    config.pretrain.steps = 350  # The same 50 epochs.
    config.episodes.steps = 2000
    return config
