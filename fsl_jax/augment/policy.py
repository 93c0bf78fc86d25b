"""A recipe's augmentations, applied in a fixed order to a whole batch inside the training step."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fsl_jax.augment import colour, geometry, patches
from fsl_jax.augment.geometry import Images
from fsl_jax.errors import UserError

# A probability, or one for each view.
Chance = float | tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class Policy:
    crop_area: float = 1.0  # The smallest share of the image that a resized crop keeps.
    shift: int = 0  # Pad by this many pixels and crop back.
    flip: Chance = 0.0
    rotate: Chance = 0.0
    rotate_degrees: float = 30.0
    jitter: Chance = 0.0
    jitter_strength: tuple[float, ...] = (0.4, 0.4, 0.2, 0.1)  # Brightness, contrast, saturation, hue.
    grey: Chance = 0.0
    blur: Chance = 0.0
    solarise: Chance = 0.0
    noise: Chance = 0.0
    cutout: Chance = 0.0
    jigsaw: Chance = 0.0
    patch_swap: Chance = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.crop_area <= 1:
            raise UserError(f"augment.crop_area must be above 0 and at most 1, not {self.crop_area}.")
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type == Chance and not 0 <= np.min(value) <= np.max(value) <= 1:
                raise UserError(f"augment.{field.name} is a probability from 0 to 1, not {value}.")


def _either(chosen: Array, changed: Array, original: Array) -> Array:
    return jnp.where(chosen.reshape(-1, *[1] * (original.ndim - 1)), changed, original)


def _jigsaw(key: PRNGKeyArray, images: Images) -> Images:
    choice, order = jax.random.split(key)
    coarse = jax.random.bernoulli(choice, shape=(len(images),))
    return _either(coarse, patches.jigsaw(order, images, 2), patches.jigsaw(order, images, 4))


def augment(key: PRNGKeyArray, images: Array, policy: Policy, size: int, views: int = 1) -> Images:
    """`views` random views of each image at `size`, as floats. The views of one image are adjacent rows."""
    images = geometry.to_unit_range(jnp.repeat(images, views, axis=0))
    count = len(images)

    def uniform(key: PRNGKeyArray, low: float, high: float) -> Array:
        return jax.random.uniform(key, (count,), minval=low, maxval=high)

    operations: dict[str, Callable[[PRNGKeyArray, Images], Images]] = {
        "rotate": lambda key, x: geometry.rotate(x, uniform(key, -policy.rotate_degrees, policy.rotate_degrees)),
        "jitter": lambda key, x: colour.colour_jitter(key, x, policy.jitter_strength),
        "grey": lambda key, x: colour.grey(x),
        "blur": lambda key, x: geometry.gaussian_blur(x, uniform(key, 0.1, 2.0)),
        "solarise": lambda key, x: colour.solarise(x),
        "noise": colour.gaussian_noise,
        "cutout": patches.cutout,
        "jigsaw": _jigsaw,
        "patch_swap": patches.patch_swap,
    }
    box_key, shift_key, coin_key, *keys = jax.random.split(key, 3 + len(operations))
    flip_coin, *coins = jax.random.uniform(coin_key, (1 + len(operations), count))

    boxes = geometry.random_boxes(box_key, count, (policy.crop_area, 1.0))
    if policy.shift:
        boxes += (
            jnp.pad(jax.random.randint(shift_key, (count, 2), -policy.shift, policy.shift + 1), ((0, 0), (0, 2))) / size
        )
    boxes = _either(flip_coin < _per_row(policy.flip, views, count), geometry.mirrored(boxes), boxes)
    images = geometry.crop(images, boxes, size)

    for (name, operation), coin, operation_key in zip(operations.items(), coins, keys, strict=True):
        chance = _per_row(getattr(policy, name), views, count)
        if chance.any():
            images = _either(coin < chance, operation(operation_key, images), images)
    return images


def _per_row(chance: Chance, views: int, count: int) -> np.ndarray:
    return np.resize(np.resize(np.array(chance, np.float32), views), count)
