"""Crops, flips, resizes and blur as one matrix product along each side of an image, and rotation."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fsl_jax.vectors import matmul

Images = Float[Array, "b h w c"]


def to_unit_range(images: Array) -> Images:
    return images.astype(jnp.float32) / 255 if images.dtype == jnp.uint8 else images.astype(jnp.float32)


def resample(images: Images, rows: Float[Array, "b h2 h"], columns: Float[Array, "b w2 w"]) -> Images:
    # A colour plane at a time, because an innermost axis of three would need transposing around each product.
    planes = [matmul(rows, matmul(plane, columns.mT)) for plane in jnp.moveaxis(images, 3, 0)]
    return jnp.moveaxis(jnp.stack(planes), 0, 3)


def _bicubic_weights(start: Array, extent: Array, source: int, size: int) -> Float[Array, "b size source"]:
    """Pillow's antialiased bicubic filter, from a span given as shares of the side. Outside the image is black."""
    centres = source * (start[:, None] + extent[:, None] * (np.arange(size, dtype=np.float32) + 0.5) / size)[..., None]
    stretch = jnp.maximum(jnp.abs(extent) * source / size, 1)[:, None, None]
    gap = jnp.abs(np.arange(source, dtype=np.float32) + 0.5 - centres) / stretch
    weights = jnp.where(gap < 1, (1.5 * gap - 2.5) * gap * gap + 1, ((2.5 - 0.5 * gap) * gap - 4) * gap + 2)
    weights = jnp.where((gap < 2) & (centres > 0) & (centres < source), weights, 0)
    return weights / jnp.maximum(weights.sum(-1, keepdims=True), 1e-6)


def crop(images: Images, boxes: Float[Array, "b 4"], size: int) -> Images:
    """Resize a box of each image to `size`. A box is (top, left, height, width), as shares of the image's sides.

    A negative width reads leftwards, which mirrors the crop.
    """
    top, left, height, width = boxes.T
    rows = _bicubic_weights(top, height, images.shape[1], size)
    columns = _bicubic_weights(left, width, images.shape[2], size)
    return resample(images, rows, columns).clip(0, 1)


def resize(images: Array, size: int) -> Images:
    """Images in bytes or in [0, 1], as floats at `size` × `size`."""
    pixels = to_unit_range(images)
    for axis in (2, 1):
        if pixels.shape[axis] != size:
            shape = (*pixels.shape[:axis], size, *pixels.shape[axis + 1 :])
            pixels = jax.image.resize(pixels, shape, "bicubic").clip(0, 1)
            # Bytes are rounded after each pass, as Pillow does. Pretrained networks have only seen such images, and
            # ConvNeXt-T loses over a point on smoother ones.
            pixels = jnp.round(255 * pixels) / 255 if images.dtype == jnp.uint8 else pixels
    return pixels


def random_boxes(key: PRNGKeyArray, count: int, area: tuple[float, float]) -> Float[Array, "count 4"]:
    """Boxes inside the image, uniform in area, with an aspect log-uniform over the part of 3/4 to 4/3 that fits."""
    share, aspect, down, across = jax.random.uniform(key, (count, 4)).T
    share = area[0] + share * (area[1] - area[0])
    aspect = jnp.exp((2 * aspect - 1) * jnp.minimum(np.log(4 / 3), -jnp.log(share)))
    height, width = jnp.sqrt(share / aspect), jnp.sqrt(share * aspect)
    return jnp.stack([down * (1 - height), across * (1 - width), height, width], 1)


def mirrored(boxes: Float[Array, "b 4"]) -> Float[Array, "b 4"]:
    top, left, height, width = boxes.T
    return jnp.stack([top, left + width, height, -width], 1)


def gaussian_blur(images: Images, sigma: Float[Array, " b"]) -> Images:
    def weights(length: int) -> Array:
        gap = np.subtract.outer(np.arange(length), np.arange(length)).astype(np.float32)
        return jax.nn.softmax(-0.5 * (gap / sigma[:, None, None]) ** 2)

    return resample(images, weights(images.shape[1]), weights(images.shape[2]))


def rotate(images: Images, degrees: Float[Array, " b"]) -> Images:
    """Turn each image anticlockwise about its centre, bilinearly. The corners that come into view are black."""
    _, height, width, channels = images.shape
    down, across = jnp.arange(height)[:, None] - (height - 1) / 2, jnp.arange(width) - (width - 1) / 2
    cos, sin = (function(jnp.deg2rad(degrees))[:, None, None] for function in (jnp.cos, jnp.sin))
    # Positions in the image with a black border one pixel wide, so that four neighbours always exist.
    rows = (cos * down + sin * across + (height + 1) / 2).clip(0, height + 0.999)
    columns = (cos * across - sin * down + (width + 1) / 2).clip(0, width + 0.999)
    bordered = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0))).reshape(len(images), -1, channels)
    corner = rows.astype(jnp.int32) * (width + 2) + columns.astype(jnp.int32)
    lower, right = rows[..., None] % 1, columns[..., None] % 1

    def between(offset: int) -> Array:
        take = jax.vmap(lambda pixels, index: pixels.at[index].get(mode="promise_in_bounds"))
        return take(bordered, corner + offset) * (1 - right) + take(bordered, corner + offset + 1) * right

    return between(0) * (1 - lower) + between(width + 2) * lower
