"""The dual model's episodes on CIFAR-FS enlarged to 128 px, with the first two stages frozen.

    fsl-jax train --config=dual_cifar_fs_128 --config.data.path=cifar100/

Expect about 92.3 / 96.6 (5-way 1-shot / 5-shot, cosine head, ± 0.15) in 105 minutes on one slow core, from 85.0 / 93.6
frozen. The weights start from ImageNet, which overlaps these classes.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_mini_small")
    config.data.name = "cifar_fs"
    config.model.image_size = 128
    config.episodes.update(
        steps=200, validate_every=100, frozen=("stages.0", "stages.1"), method=dict(distance="cosine")
    )
    config.validation.images_per_class = 30
    config.eval.images_per_class = 60
    return config
