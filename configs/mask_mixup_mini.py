"""The Mask Mixup Model on ResNet-12, with the paper's recipe.

    fsl-jax train --config=mask_mixup_mini --config.data.path=mini-imagenet/

The paper reports 70.03 / 84.74 (5-way 1-shot / 5-shot). This is a job for an accelerator, and has not been run.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "mask_mixup",
            steps=18_000,
            batch_size=4,
            validate_every=1000,
            episode=dict(way=5, shot=2, queries=6),
            optimizer=dict(
                name="sgd",
                learning_rate=0.1,
                nesterov=True,
                weight_decay=5e-4,
                milestones=((12 / 18, 0.06), (14 / 18, 0.012), (16 / 18, 0.0024)),
            ),
            augment=dict(shift=8, flip=0.5),
        )
    )
    config.model.update(backbone="resnet12", image_size=84, options=dict(drop_rate=0.1))
    config.data.name = "mini_imagenet"
    config.eval.episodes = 2000
    return config
