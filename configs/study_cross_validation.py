"""Dual-model paper, Figure 14: the depth pairs, each tested on five folds of the training classes in turn.

    fsl-jax train --config=study_cross_validation --config.data.path=mini-imagenet/

The dataset's own test classes are never used. Not run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("study_depths")
    config.sweep.repeats = tuple({"data.fold": fold} for fold in range(config.data.folds))
    return config
