"""The dual model from a pretrained support tower: ConvNeXt-S is pruned to a query tower, which is distilled.

    fsl-jax train --config=dual_distilled_mini --config.data.path=mini-imagenet/

This is a job for an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config, recipe, stage


def get_config() -> ConfigDict:
    grown = load_config("dual_mini")
    config = recipe(
        pretrain=grown.pretrain,
        distil=stage(
            "distil",
            steps=3000,
            batch_size=256,
            query_depths=(3, 3, 9, 3),
            support_depths=(3, 3, 27, 3),
            optimizer=dict(name="adamw", learning_rate=3e-4, warmup=0.05),
            augment=dict(crop_area=0.4, flip=0.5),
        ),
        episodes=grown.episodes,
    )
    config.update(init_from="timm/convnext_small.fb_in1k", model=grown.model, data=grown.data, eval=grown.eval)
    return config
