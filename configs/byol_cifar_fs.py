"""BYOL on Conv-4, with the schedule and augmentation of barlow_cifar_fs.

    fsl-jax train --config=byol_cifar_fs --config.data.path=cifar100/

Cut to --config.train.steps=1200, a few minutes on a CPU, it gives 37.5 / 48.5 (5-way 1-shot / 5-shot, ± 0.2),
from 31.8 / 41.3 untrained. It has not been run to its end.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config, with_task


def get_config() -> ConfigDict:
    config = load_config("barlow_cifar_fs")
    config.train = with_task(config.train, "byol", projector=(512, 128), predictor=512, target_decay=0.97)
    return config
