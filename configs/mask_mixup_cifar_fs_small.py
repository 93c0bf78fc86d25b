"""The Mask Mixup Model at a size for two CPU cores: a narrow ResNet-12 at 32 px.

    fsl-jax train --config=mask_mixup_cifar_fs_small --config.data.path=cifar100/

Expect about 61.5 / 75.8 (5-way 1-shot / 5-shot, ± 0.4 / 0.6 over seeds). It takes 10 minutes on one CPU core.
FC100 has fewer training classes: add --config.data.name=fc100 --config.train.episode.way=60.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "mask_mixup",
            steps=600,
            batch_size=1,
            validate_every=300,
            episode=dict(way=64, shot=2, queries=1),
            # Gentler mixing than the method's defaults, which lose to the baseline on so short a schedule. Crops keep
            # about their own resolution, at a quarter of the cost.
            method=dict(
                grid=8, masked_blocks=8, foreground_share=0.1, blending=0.1, crop_size=16, crop_area=(0.25, 0.5)
            ),
            optimizer=dict(name="muon", learning_rate=0.02, weight_decay=0.05, warmup=0.03),
            augment=dict(shift=4, flip=0.5),
        )
    )
    config.model.update(backbone="resnet12", image_size=32, options=dict(widths=(16, 32, 64, 128), pool_last=True))
    config.data.name = "cifar_fs"
    return config
