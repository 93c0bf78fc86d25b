"""Mask Mixup paper, Table 5: the grid, and how many of its blocks are masked.

    fsl-jax train --config=study_mask_mixup_grid --config.data.path=mini-imagenet/

The paper's best 1-shot accuracy is 70.43, with 25 blocks of a 10 × 10 grid. Not run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("mask_mixup_mini")
    config.eval.every_stage = False
    config.sweep.rows = tuple(
        (f"grid {grid}, {count} masked", {"train.method.grid": grid, "train.method.masked_blocks": count})
        for grid, counts in ((8, (10, 16, 20)), (10, (20, 25, 30)), (12, (30, 40, 50)))
        for count in counts
    )
    return config
