"""The recipe of mask_mixup_mini on CUB.

    fsl-jax train --config=mask_mixup_cub

This is a job for an accelerator, and has not been run.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("mask_mixup_mini")
    config.data.name = "cub"
    return config
