"""The recipe of dual_mini on CIFAR-FS.

    fsl-jax train --config=dual_cifar_fs

The paper reports 92.35 / 95.16 (5-way 1-shot / 5-shot).
This is a job for an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_mini")
    config.data.name = "cifar_fs"
    return config
