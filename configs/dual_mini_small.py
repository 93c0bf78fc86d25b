"""The dual model's episodes on miniImageNet, at a size for a CPU: 160 steps, and no Barlow Twins stage.

    fsl-jax train --config=dual_mini_small --config.data.path=mini-imagenet/

Expect about 83.6 / 93.0 (5-way 1-shot / 5-shot, cosine head, ± 0.2) in 45 minutes on one slow core, from 76.9 / 90.0
frozen. The weights start from ImageNet, which holds the test classes.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_mini")
    config.stages = ("episodes",)
    config.episodes.update(
        steps=160, batch_size=1, validate_every=80, log_every=20, episode=dict(way=10, shot=2, queries=4)
    )
    config.episodes.optimizer.learning_rate = 1e-4
    config.validation.images_per_class = 30
    config.eval.images_per_class = 100
    return config
