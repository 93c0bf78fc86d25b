"""Barlow Twins on miniImageNet at a size for a CPU: a narrow ResNet-12 on 32 px views, from scratch, without labels.

    fsl-jax train --config=barlow_mini_small --config.data.path=mini-imagenet/

Expect about 40.7 / 53.2 (5-way 1-shot / 5-shot, ± 0.2), from 25.3 / 29.7 untrained, in 38 minutes on one slow core.
That is 7 epochs, and validation accuracy is rising only slowly by then.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "barlow_twins",
            steps=2000,
            batch_size=128,
            validate_every=500,
            view_size=32,
            method=dict(projector=(512, 512)),
            optimizer=dict(name="muon", learning_rate=0.01, weight_decay=0.1, warmup=0.03),
            augment=dict(crop_area=0.2, flip=0.5, jitter=0.8, grey=0.2),
        )
    )
    config.model.update(backbone="resnet12", image_size=48, options=dict(widths=(16, 32, 64, 128)))
    config.data.name = "mini_imagenet"
    config.validation.images_per_class = 100
    return config
