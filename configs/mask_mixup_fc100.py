"""The recipe of mask_mixup_mini on FC100, at 32 px.

    fsl-jax train --config=mask_mixup_fc100

The paper reports 45.2 / 60.8 (5-way 1-shot / 5-shot). This is a job for an accelerator, and has not been run.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("mask_mixup_mini")
    config.data.name = "fc100"
    config.model.update(image_size=32, options=dict(drop_size=2))
    config.train.augment.shift = 4
    return config
