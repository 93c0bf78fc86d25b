"""The whole pipeline on generated glyphs: Barlow Twins, then episodes, then the test. It needs no download.

fsl-jax train --config=quickstart

Expect about 92 / 98 (5-way 1-shot / 5-shot, ± 0.3) on unseen characters, from 23 / 26 untrained, in under two minutes
on two CPU cores.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import recipe, stage


def get_config() -> ConfigDict:
    config = recipe(
        pretrain=stage(
            "barlow_twins",
            steps=300,
            batch_size=64,
            method=dict(projector=(256, 256)),
            optimizer=dict(learning_rate=3e-3, warmup=0.05),
            # No flips: a mirrored character may be another one.
            augment=dict(crop_area=0.6, jitter=0.8, jitter_strength=(0.4, 0.4, 0.4, 0.5), grey=0.3, solarise=0.2),
        ),
        episodes=stage(
            "prototypical",
            steps=900,
            batch_size=1,
            validate_every=300,
            episode=dict(way=16, shot=2, queries=4),
            optimizer=dict(learning_rate=3e-3, warmup=0.02),
            augment=dict(shift=2),
        ),
    )
    config.model.update(backbone="conv4", image_size=32)
    config.model.options = dict(widths=(32, 48, 64, 64))
    config.data.name = "glyphs"
    config.eval.episodes = 2000
    return config
