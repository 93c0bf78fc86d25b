"""Mask Mixup paper, Table 4: the baseline, each part alone, and the parts together.

    fsl-jax train --config=study_mask_mixup_parts --config.data.path=mini-imagenet/

The paper reports 1-shot accuracies of 63.17, 67.33, 64.07, 65.21, 69.72 and 70.43. Not run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("mask_mixup_mini")
    config.eval.every_stage = False
    switches = {"M-Mix": "m_mix", "CCS": "crop_selection", "SF": "saliency_fuse"}
    rows = [(), ("M-Mix",), ("CCS",), ("SF",), ("M-Mix", "CCS"), ("M-Mix", "CCS", "SF")]
    config.sweep.rows = tuple(
        (" + ".join(parts) or "baseline", {f"train.method.{key}": part in parts for part, key in switches.items()})
        for parts in rows
    )
    return config
