"""Dual-model paper, Table 6: either tower alone against both, from the same weights and for the same steps.

    fsl-jax train --config=study_towers --config.data.path=mini-imagenet/

The paper reports 1-shot accuracies of 82.81, 86.31 and 88.96. Not run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_mini")
    config.eval.every_stage = False
    config.sweep.rows = (
        ("single, query depths", {"episodes.support_depths": ()}),
        ("single, support depths", {"episodes.support_depths": (), "episodes.query_depths": (3, 3, 27, 3)}),
        ("dual", {}),
    )
    return config
