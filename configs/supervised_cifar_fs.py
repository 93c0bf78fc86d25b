"""A classifier over the training classes, on Conv-4, whose features then serve new classes.

    fsl-jax train --config=supervised_cifar_fs --config.data.path=cifar100/

Cut to --config.train.steps=1200, a few minutes on a CPU, it gives 53.2 / 69.3 (5-way 1-shot / 5-shot, ± 0.2),
from 31.8 / 41.3 untrained. It has not been run to its end.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "supervised",
            steps=4500,
            batch_size=128,
            optimizer=dict(name="adamw", learning_rate=3e-3, weight_decay=0.05, warmup=0.03),
            augment=dict(shift=4, flip=0.5),
        )
    )
    config.model.update(backbone="conv4", image_size=32)
    config.data.name = "cifar_fs"
    return config
