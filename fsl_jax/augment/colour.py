"""Changes to each pixel's colour."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from fsl_jax.augment.geometry import Images


def _luma(red: Array, green: Array, blue: Array) -> Array:
    return 0.299 * red + 0.587 * green + 0.114 * blue


def grey(images: Images) -> Images:
    return jnp.broadcast_to(_luma(*jnp.moveaxis(images, -1, 0))[..., None], images.shape)


def solarise(images: Images) -> Images:
    return jnp.where(images < 0.5, images, 1 - images)


def gaussian_noise(key: PRNGKeyArray, images: Images, sigma: float = 0.05) -> Images:
    return (images + sigma * jax.random.normal(key, images.shape)).clip(0, 1)


def _turn_hue(planes: Float[Array, "3 b h w"], turns: Array) -> Array:
    red, green, blue = planes
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    sector = jnp.where(
        value == red, green - blue, jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    position = sector / jnp.maximum(chroma, 1e-12) + 6 * turns + jnp.array([5.0, 3.0, 1.0]).reshape(3, 1, 1, 1)
    position -= 6 * jnp.floor(position / 6)
    return value - chroma * jnp.minimum(position, 4 - position).clip(0, 1)


def adjust_colour(images: Images, changes: Float[Array, "b 4"]) -> Images:
    """Scale brightness, contrast and saturation by one plus a change, then turn the hue by a share of the circle."""
    brightness, contrast, saturation, hue = changes.T[..., None, None]
    # Colour planes, because an innermost axis of three leaves vector units idle.
    planes = (jnp.moveaxis(images, -1, 0) * (1 + brightness)).clip(0, 1)
    planes = (planes + contrast * (planes - _luma(*planes).mean((1, 2), keepdims=True))).clip(0, 1)
    planes = (planes + saturation * (planes - _luma(*planes))).clip(0, 1)
    return jnp.moveaxis(_turn_hue(planes, hue), 0, -1)


def colour_jitter(key: PRNGKeyArray, images: Images, strength: tuple[float, ...] = (0.4, 0.4, 0.2, 0.1)) -> Images:
    return adjust_colour(images, jax.random.uniform(key, (len(images), 4), minval=-1) * jnp.array(strength))
