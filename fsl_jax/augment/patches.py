"""Hiding and moving squares of an image."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from fsl_jax.augment.geometry import Images, resample


def _span(start: Int[Array, " b"], side: int, length: int) -> Bool[Array, "b length"]:
    offset = jnp.arange(length) - start[:, None]
    return (offset >= 0) & (offset < side)


def _square(corner: Int[Array, "b 2"], side: int, images: Images) -> Bool[Array, "b h w 1"]:
    rows, columns = _span(corner[:, 0], side, images.shape[1]), _span(corner[:, 1], side, images.shape[2])
    return rows[:, :, None, None] & columns[:, None, :, None]


def cutout(key: PRNGKeyArray, images: Images, share: float = 0.25) -> Images:
    """Paint one square grey; its side is `share` of the image's."""
    side = int(min(images.shape[1:3]) * share)
    corner = jax.random.uniform(key, (len(images), 2)) * (np.array(images.shape[1:3]) - side + 1)
    return jnp.where(_square(corner.astype(jnp.int32), side, images), 0.5, images)


def jigsaw(key: PRNGKeyArray, images: Images, grid: int) -> Images:
    """Shuffle a `grid` × `grid` tiling of each image. Rows and columns left over stay in place."""
    batch, height, width, _ = images.shape
    tall, wide = height // grid, width // grid
    tiles = images[:, : grid * tall, : grid * wide].reshape(batch, grid, tall, grid, -1).swapaxes(2, 3)
    order = jnp.argsort(jax.random.uniform(key, (batch, grid * grid)))
    tiles = jax.vmap(lambda tiles, order: tiles[order])(tiles.reshape(batch, grid * grid, -1), order)
    shuffled = tiles.reshape(batch, grid, grid, tall, -1).swapaxes(2, 3).reshape(batch, grid * tall, grid * wide, -1)
    return jax.lax.dynamic_update_slice(images, shuffled, (0, 0, 0, 0))


def patch_swap(key: PRNGKeyArray, images: Images, share: float = 1 / 3) -> Images:
    """Exchange two disjoint squares of each image; their side is `share` of the image's, at most a half."""
    lengths = np.array(images.shape[1:3])
    side = int(lengths.min() * share)
    draws = jax.random.uniform(key, (len(images), 5))
    pair = draws[:, :4].reshape(-1, 2, 2)
    anywhere = (pair * (lengths - side + 1)).astype(jnp.int32)
    apart = jnp.sort((pair * (lengths - 2 * side + 1)).astype(jnp.int32), 1) + np.array([[0], [side]])
    # The squares are kept apart along one axis, chosen at random, and are free along the other.
    corners = jnp.where(((draws[:, 4:] < 0.5) == np.array([True, False]))[:, None], apart, anywhere)
    swapped = images
    for source, target in ((corners[:, 0], corners[:, 1]), (corners[:, 1], corners[:, 0])):
        rows, columns = (
            jax.nn.one_hot(np.arange(length) + (source - target)[:, axis, None], length)
            for axis, length in enumerate(lengths)
        )
        swapped = jnp.where(_square(target, side, images), resample(images, rows, columns), swapped)
    return swapped
