"""Mask Mixup paper, Table 4, at a size for two CPU cores, on mask_mixup_cifar_fs_small.

    fsl-jax train --config=study_mask_mixup_parts_small --config.data.path=cifar100/

The last row gives the baseline as long as the full model takes. docs/results.md has the table.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config, rows = load_config("mask_mixup_cifar_fs_small"), load_config("study_mask_mixup_parts").sweep.rows
    config.sweep.rows = (*rows, ("baseline, equal time", rows[0][1] | {"train.steps": 3 * config.train.steps}))
    config.eval.every_stage = False
    return config
