"""The most accurate recipe run from scratch on miniImageNet: a narrow ResNet-12, on small views and then larger ones.

    fsl-jax train --config=best_mini --config.data.path=mini-imagenet/

Expect about 54.1 / 70.9 (5-way 1-shot / 5-shot, ± 0.2) in 56 minutes on one slow core. That is 8 epochs, and it still
underfits: with more time, raise both stages' steps and the widths.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    def supervised(view_size: int, steps: int, learning_rate: float) -> ConfigDict:
        return stage(
            "supervised",
            steps=steps,
            batch_size=128,
            validate_every=steps,
            view_size=view_size,
            optimizer=dict(name="muon", learning_rate=learning_rate, weight_decay=0.1, warmup=0.03),
            augment=dict(crop_area=0.35, flip=0.5),
        )

    config = recipe(coarse=supervised(32, 2000, 0.015), fine=supervised(48, 500, 0.005))
    config.model.update(backbone="resnet12", image_size=64, options=dict(widths=(24, 48, 96, 192)))
    config.data.name = "mini_imagenet"
    config.validation.images_per_class = 100
    config.eval.every_stage = False
    return config
