"""A prototypical network on Conv-4, from scratch, on miniImageNet.

fsl-jax train --config=protonet_mini --config.data.path=mini-imagenet/
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "prototypical",
            steps=8000,
            validate_every=1000,
            batch_size=1,
            episode=dict(way=20, shot=4, queries=4),
            optimizer=dict(name="muon", learning_rate=0.01, weight_decay=0.1, warmup=0.02),
            augment=dict(shift=8, flip=0.5),
        )
    )
    config.model.update(backbone="conv4", image_size=84)
    config.data.name = "mini_imagenet"
    return config
