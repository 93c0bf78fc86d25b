"""Dual-model paper, Table 1: each SSL method on 40% of the training images, then fine-tuning on another 10%.

    fsl-jax train --config=study_ssl_methods --config.data.path=mini-imagenet/

The fine-tuned classifier, and a linear probe and kNN on the features before fine-tuning, are scored on 1,000
held-out images. The paper reports 63.5, 64.21, 66.72, 67.85 and 68.9 for the fine-tuned rows. Not run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config, recipe, stage, with_task


def get_config() -> ConfigDict:
    barlow = load_config("barlow_mini")
    pretrain = barlow.train
    pretrain.update(steps=3000, portion=(0.0, 0.4), keep="last", augment=dict(jigsaw=0.0, patch_swap=0.0))
    config = recipe(
        pretrain=pretrain,
        fine_tune=stage(
            "supervised",
            steps=750,
            batch_size=256,
            portion=(0.4, 0.5),
            keep="last",
            optimizer=dict(name="adamw", learning_rate=1e-3, backbone_scale=0.3, weight_decay=0.05, warmup=0.1),
            augment=dict(crop_area=0.4, flip=0.5),
        ),
    )
    config.update(model=barlow.model, data=barlow.data, probe=dict(enabled=True), eval=dict(every_stage=False))
    simclr, simsiam, byol = (with_task(pretrain, task) for task in ("simclr", "simsiam", "byol"))
    simclr.optimizer.update(learning_rate=0.3)
    simsiam.optimizer.update(
        name="sgd", learning_rate=0.05, vector_scale=1.0, weight_decay=1e-4, warmup=0.0, constant_for=("predictor",)
    )
    byol.optimizer.update(learning_rate=0.45)
    config.sweep.rows = (
        ("SimCLR", {"pretrain": simclr}),
        ("SimSiam", {"pretrain": simsiam}),
        ("BYOL", {"pretrain": byol}),
        ("Barlow Twins", {}),
        ("Barlow Twins + swap + jigsaw", {"pretrain.augment.jigsaw": 0.25, "pretrain.augment.patch_swap": 0.25}),
    )
    return config
