"""The published ProtoNet's accuracy on Conv-4 in under two minutes, from a classifier trained with Muon.

    fsl-jax train --config=quick_cifar_fs --config.data.path=cifar100/

Expect about 56.4 / 72.5 (5-way 1-shot / 5-shot, ± 0.2), from scratch. Published: 55.5 / 72.0.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("supervised_cifar_fs")
    config.train.update(
        steps=1000,
        batch_size=64,
        validate_every=1000,
        checkpoint_every=1000,
        optimizer=dict(name="muon", learning_rate=0.01, weight_decay=0.2),
        augment=dict(shift=0),  # It sees no image three times, so flips are enough.
    )
    config.validation.images_per_class = 100
    config.eval.every_stage = False
    return config
