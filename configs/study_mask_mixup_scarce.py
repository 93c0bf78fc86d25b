"""Mask Mixup paper, Table 4, where the baseline overfits: 15 images of each class, for 40 epochs.

    fsl-jax train --config=study_mask_mixup_scarce --config.data.path=cifar100/

Mixup, CutMix and plain resized crops stand beside the paper's parts. docs/results.md has the table.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config, parts = load_config("mask_mixup_cifar_fs_small"), dict(load_config("study_mask_mixup_parts").sweep.rows)
    # The paper's strength of mixing.
    method = dict(masked_blocks=16, foreground_share=0.4, blending=1.0)
    config.train.update(steps=200, validate_every=100, portion=(0.0, 0.025), method=method)
    config.eval.every_stage = False
    config.sweep.rows = (
        *parts.items(),
        ("mixup", parts["SF"] | {"train.method.fusion": "mixup"}),
        ("CutMix", parts["SF"] | {"train.method.fusion": "cutmix"}),
        ("resized crops", parts["baseline"] | {"train.augment.crop_area": 0.25}),
    )
    return config
