"""Dual-model paper, Table 2: five pairs of support and query depths, all grown from the same weights.

    fsl-jax train --config=study_depths --config.data.path=mini-imagenet/

The paper reports 5-shot accuracies of 91.63, 92.63, 93.05, 95.50 and 93.15. Not run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_mini")
    config.stages = ("episodes",)
    config.eval.every_stage = False
    tiny, small, wide_tiny, wide_small = (3, 3, 9, 3), (3, 3, 27, 3), (6, 6, 9, 6), (6, 6, 27, 6)
    pairs = [(wide_small, wide_small), (wide_small, wide_tiny), (small, small), (small, tiny), (tiny, small)]
    config.sweep.rows = tuple(
        (f"support {support}, query {query}", {"episodes.support_depths": support, "episodes.query_depths": query})
        for support, query in pairs
    )
    return config
