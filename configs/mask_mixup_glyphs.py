"""The Mask Mixup Model on generated glyphs, whose true masks show whether its saliency and ranking work.

    python -m benchmarks.glyph_masks

RESULT
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("mask_mixup_cifar_fs_small")
    config.data.name = "glyphs"
    config.model.backbone, config.model.options = "conv4", dict(widths=(16, 32, 64))
    config.train.update(steps=1200, episode=dict(way=8), augment=dict(shift=2, flip=0.0))
    config.eval.episodes = 2000
    return config
