"""The baseline and the full model of study_mask_mixup_scarce, with three seeds each.

    fsl-jax train --config=study_mask_mixup_scarce_seeds --config.data.path=cifar100/

Given that study's --workdir, it reuses the first seed's runs. docs/results.md has the table.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("study_mask_mixup_scarce")
    config.sweep = load_config("study_mask_mixup_seeds_small").sweep
    return config
