"""Barlow Twins on ConvNeXt-T, from scratch: 50 epochs of miniImageNet, with jigsaw and patch swap.

    python -m fsl_jax.main --config=configs/barlow_mini.py --config.data.path=mini-imagenet/

The whole recipe is a job for an accelerator, and has not been run. On a CPU, add --config.train.batch_size=64
--config.train.steps=400: two thirds of an epoch, in 40 minutes on one core. That takes the test classes from
24.6 / 28.3 untrained to 27.2 / 32.7 (5-way 1-shot / 5-shot, ± 0.15).
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "barlow_twins",
            steps=7500,
            batch_size=256,
            validate_every=750,
            checkpoint_every=750,
            # The rates are for 256 images: 0.2 for matrices and 0.0048 for vectors. LARS bounds only the matrices'
            # updates, and unclipped, a ConvNeXt's biases can grow until the features collapse.
            optimizer=dict(
                name="lars", learning_rate=0.2, vector_scale=0.024, weight_decay=1e-6, warmup=0.2, clip_norm=1.0
            ),
            augment=dict(
                crop_area=0.2, flip=0.5, rotate=0.5, jitter=0.8, noise=0.5, cutout=0.5, jigsaw=0.25, patch_swap=0.25
            ),
        )
    )
    config.model.update(backbone="convnext", image_size=84)
    config.data.name = "mini_imagenet"
    return config
