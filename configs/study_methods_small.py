"""The four SSL methods and supervised pretraining on Conv-4, each for 1,200 steps of 128 images.

    fsl-jax train --config=study_methods_small --config.data.path=cifar100/

Add --config.data.name=fc100 for FC100. docs/results.md has the table.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("barlow_cifar_fs")
    config.eval.every_stage = False
    others = {"SimCLR": "simclr", "BYOL": "byol", "SimSiam": "simsiam", "Supervised": "supervised"}
    config.sweep.rows = (
        ("Barlow Twins", {}),
        ("Barlow Twins + swap + jigsaw", {"train.augment.jigsaw": 0.25, "train.augment.patch_swap": 0.25}),
        *((label, {"train": load_config(f"{name}_cifar_fs").train}) for label, name in others.items()),
    )
    config.sweep.repeats = ({"train.steps": 1200},)
    return config
