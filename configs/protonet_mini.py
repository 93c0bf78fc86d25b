"""A prototypical network on Conv-4, from scratch, on miniImageNet.

    fsl-jax train --config=protonet_mini --config.data.path=mini-imagenet/

Expect about 50.3 / 68.6 (5-way 1-shot / 5-shot, ± 0.2) by angle and 47.3 / 68.6 by distance, in an estimated
50 minutes on two CPU cores. Published, by distance and with a network trained for each shot: 49.4 / 68.2.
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
    # On the validation classes, angles gain 2.7 points at one shot and lose none at five.
    config.eval.heads = ("cosine", "prototype")
    return config
