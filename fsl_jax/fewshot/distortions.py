"""Fixed changes to query images, to measure how accuracy holds up (dual-model paper, section 5.4)."""

from functools import partial

import jax.numpy as jnp
from jaxtyping import Array

from fsl_jax.augment import crop, grey
from fsl_jax.augment.colour import adjust_colour
from fsl_jax.fewshot.embedding import View


def _box(box: tuple[float, ...], images: Array) -> Array:
    return crop(images, jnp.tile(jnp.array(box), (len(images), 1)), images.shape[1])


def _colour(changes: tuple[float, ...], images: Array) -> Array:
    return adjust_colour(images, jnp.tile(jnp.array(changes), (len(images), 1)))


DISTORTIONS: dict[str, View | None] = {
    "none": None,
    "corner_crop": partial(_box, (0.0, 0.0, 0.7, 0.7)),
    "zoom_in": partial(_box, (0.2, 0.2, 0.6, 0.6)),
    "zoom_out": partial(_box, (-0.25, -0.25, 1.5, 1.5)),
    "dark": partial(_colour, (-0.6, 0.0, 0.0, 0.0)),
    "bright": partial(_colour, (0.6, 0.0, 0.0, 0.0)),
    "hue": partial(_colour, (0.0, 0.0, 0.0, 0.25)),
    "grey": grey,
}
