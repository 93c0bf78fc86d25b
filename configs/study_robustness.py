"""Dual-model paper, section 5.4, as accuracies: queries are cropped, scaled, relit or recoloured, and supports not.

    fsl-jax train --config=study_robustness --config.init_from=runs/dual_mini --config.data.path=mini-imagenet/

Nothing is trained. Without init_from, the model is ImageNet's ConvNeXt-T.
"""

from ml_collections import ConfigDict

from fsl_jax.fewshot.distortions import DISTORTIONS
from fsl_jax.recipe import recipe


def get_config() -> ConfigDict:
    config = recipe()
    config.init_from = "timm/convnext_tiny.fb_in1k"
    config.data.name = "mini_imagenet"
    config.sweep.rows = tuple((name, {"eval.distortion": name}) for name in DISTORTIONS)
    return config
