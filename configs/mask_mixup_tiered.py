"""The recipe of mask_mixup_mini on tieredImageNet, where the paper halves the rate every 24,000 steps.

    fsl-jax train --config=mask_mixup_tiered --config.data.path=tiered-imagenet/

The paper gives no total; this takes five such periods. It is a job for an accelerator, and has not been run.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("mask_mixup_mini")
    config.data.name = "tiered_imagenet"
    config.train.update(steps=120_000, validate_every=4000)
    config.train.optimizer.milestones = tuple((period / 5, 0.5**period) for period in range(1, 5))
    return config
