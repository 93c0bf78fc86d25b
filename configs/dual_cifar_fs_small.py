"""The dual-model recipe at a size for two CPU cores: 64 px, and a few hundred small steps.

    fsl-jax train --config=dual_cifar_fs_small --config.data.path=cifar100/

Expect about 85.7 / 92.7 (5-way 1-shot / 5-shot, cosine head, ± 0.2) in about 20 minutes, from 72.1 / 86.3 frozen.
The weights start from ImageNet, which overlaps these classes.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_mini")
    config.data.name = "cifar_fs"
    config.model.image_size = 64
    config.pretrain.update(
        steps=90, batch_size=64, validate_every=30, log_every=10, method=dict(projector=(2048, 2048))
    )
    config.episodes.update(
        steps=300, batch_size=1, validate_every=100, log_every=20, episode=dict(way=10, shot=2, queries=4)
    )
    config.validation.images_per_class = 60
    config.eval.update(images_per_class=200, heads=("prototype", "cosine"))
    return config
