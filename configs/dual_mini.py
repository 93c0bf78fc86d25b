"""The dual-model paper's recipe: ImageNet's ConvNeXt-T, Barlow Twins on 30% of the images, then dual episodes.

    fsl-jax train --config=dual_mini --config.data.path=mini-imagenet/

The paper reports 88.96 / 95.98 (5-way 1-shot / 5-shot). The weights have seen the test classes, so that is no
measure of new classes. This is a job for an accelerator, and has not been run at this size.
For accuracy and not a comparison at 84 px, add --config.model.image_size=160.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config, recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        pretrain=stage(
            "barlow_twins",
            steps=2250,
            batch_size=256,
            portion=(0.0, 0.3),
            validate_every=250,
            optimizer=dict(name="adamw", learning_rate=1e-3, backbone_scale=0.05, weight_decay=0.05, warmup=0.1),
            augment=load_config("barlow_mini").train.augment.to_dict(),
        ),
        episodes=stage(
            "prototypical",
            steps=5000,
            batch_size=4,
            validate_every=250,
            support_depths=(3, 3, 27, 3),
            episode=dict(way=5, shot=5, queries=15),
            optimizer=dict(name="adamw", learning_rate=5e-5, weight_decay=0.05, warmup=0.05),
            augment=dict(crop_area=0.6, flip=0.5),
        ),
    )
    config.init_from = "timm/convnext_tiny.fb_in1k"
    config.model.image_size = 84
    config.data.name = "mini_imagenet"
    # The paper compares by distance. On the validation classes, angles are far better at one shot.
    config.eval.heads = ("cosine", "prototype")
    return config
