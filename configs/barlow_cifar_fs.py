"""Barlow Twins on Conv-4, from scratch and without labels.

    fsl-jax train --config=barlow_cifar_fs --config.data.path=cifar100/

Expect about 43.1 / 57.5 (5-way 1-shot / 5-shot, ± 0.2), from 31.8 / 41.3 untrained, in under 15 minutes on two cores.
That is 12 epochs, and validation accuracy is still rising: with an accelerator, raise train.steps.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "barlow_twins",
            steps=3600,
            batch_size=128,
            validate_every=600,
            method=dict(projector=(512, 512)),
            optimizer=dict(name="adamw", learning_rate=3e-3, weight_decay=0.05, warmup=0.03),
            augment=dict(crop_area=0.2, flip=0.5, jitter=0.8, grey=0.2, solarise=(0.0, 0.2)),
        )
    )
    config.model.update(backbone="conv4", image_size=32)
    config.data.name = "cifar_fs"
    return config
