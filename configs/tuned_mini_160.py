"""One ConvNeXt-T on miniImageNet enlarged to 160 px, with only its last stage trained on episodes.

    fsl-jax train --config=tuned_mini_160 --config.data.path=mini-imagenet/

Expect about 90.3 / 96.4 (5-way 1-shot / 5-shot, cosine head, ± 0.15) in 26 minutes on one slow core. The frozen weights
give 90.0 / 96.5, so nearly all of it is ImageNet's, which holds the test classes.
"""

from ml_collections import ConfigDict

from fsl_jax.recipe import load_config


def get_config() -> ConfigDict:
    config = load_config("dual_mini_small")
    config.model.image_size = 160
    config.episodes.update(steps=70, validate_every=35, support_depths=(), frozen=("stages.0", "stages.1", "stages.2"))
    config.validation.images_per_class = 20
    config.eval.images_per_class = 50
    return config
