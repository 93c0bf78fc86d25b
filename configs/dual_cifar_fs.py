"""The recipe of dual_mini on CIFAR-FS, at the size and with the loss that dual_cifar_fs_128 does well with.

    fsl-jax train --config=dual_cifar_fs

The paper reports 92.35 / 95.16 (5-way 1-shot / 5-shot). For its own size and loss, add --config.model.image_size=84
--config.episodes.method.distance=euclidean.
This is a job for an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_mini")
    config.data.name = "cifar_fs"
    config.model.image_size = 128
    config.episodes.method.distance = "cosine"
    return config
