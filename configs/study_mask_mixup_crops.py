"""Mask Mixup paper, Figure 5: how many crops are taken of each query.

    fsl-jax train --config=study_mask_mixup_crops --config.data.path=mini-imagenet/

The paper finds six best. Not run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("mask_mixup_mini")
    config.eval.every_stage = False
    config.sweep.rows = tuple((f"{count} crops", {"train.method.crops": count}) for count in (4, 6, 8, 12, 16))
    return config
