"""The most accurate recipe found that trains on two CPU cores within an hour, with no outside weights.

    fsl-jax train --config=best_cifar_fs --config.data.path=cifar100/

Expect about 69.1 / 84.0 (5-way 1-shot / 5-shot, ± 0.2) in 39 minutes. docs/results.md has what else was tried.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "supervised",
            steps=3000,
            batch_size=256,
            optimizer=dict(name="muon", learning_rate=0.02, weight_decay=0.1, warmup=0.03),
            augment=dict(shift=4, flip=0.5),
        )
    )
    config.model.update(backbone="resnet12", image_size=32, options=dict(widths=(32, 64, 128, 256), pool_last=True))
    config.data.name = "cifar_fs"
    return config
