"""The Mask Mixup Model at a size for two CPU cores: a narrow ResNet-12 at 32 px.

    fsl-jax train --config=mask_mixup_cifar_fs_small --config.data.path=cifar100/

It has not been run to its end or tuned, so there is no accuracy or time to expect yet.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "mask_mixup",
            steps=3000,
            batch_size=1,
            episode=dict(way=16, shot=2, queries=2),
            method=dict(grid=8, masked_blocks=16),
            optimizer=dict(name="adamw", learning_rate=3e-3, weight_decay=0.05, warmup=0.03),
            augment=dict(shift=4, flip=0.5),
        )
    )
    config.model.update(backbone="resnet12", image_size=32, options=dict(widths=(16, 32, 64, 128), pool_last=True))
    config.data.name = "cifar_fs"
    return config
