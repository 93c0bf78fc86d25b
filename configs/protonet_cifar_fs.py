"""A prototypical network on Conv-4, from scratch.

fsl-jax train --config=protonet_cifar_fs --config.data.path=cifar100/

Expect about 55.6 / 72.7 (5-way 1-shot / 5-shot, ± 0.2) in 6 minutes on two CPU cores. Published: 55.5 / 72.0.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "prototypical",
            steps=5000,
            batch_size=1,
            episode=dict(way=15, shot=3, queries=5),
            optimizer=dict(name="adamw", learning_rate=2e-3),
            augment=dict(shift=4, flip=0.5),
        )
    )
    config.model.update(backbone="conv4", image_size=32)
    config.data.name = "cifar_fs"
    return config
