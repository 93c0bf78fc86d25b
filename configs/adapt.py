"""Adapts a pretrained model to a folder of your own images, with Barlow Twins. No labels are needed.

    fsl-jax train --config=adapt --config.data.path=unlabelled/ --workdir=runs/adapted

On two CPU cores, add --config.model.image_size=64 to finish in under ten minutes. It has not been seen to help a
classifier: see docs/own-images.md.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        train=stage(
            "barlow_twins",
            steps=100,
            batch_size=64,
            log_every=10,
            validate_every=50,
            checkpoint_every=50,
            method=dict(projector=(2048, 2048)),
            optimizer=dict(name="adamw", learning_rate=1e-3, backbone_scale=0.05, weight_decay=0.05, warmup=0.1),
            augment=dict(crop_area=0.4, flip=0.5, jitter=0.8),
        )
    )
    config.init_from = "timm/convnext_tiny.fb_in1k"
    config.model.image_size = 128
    config.data.name = "folder"
    config.data.labels = "none"
    return config
