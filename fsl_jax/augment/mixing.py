"""Mixing pairs of images: mixup, CutMix, and Saliency Fuse and M-Mix on a grid (Mask Mixup paper, 4.2 and 4.4)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fsl_jax.augment.geometry import Images
from fsl_jax.vectors import ranks

Blocks = Bool[Array, "b grid grid"]


def _membership(length: int, grid: int) -> np.ndarray:
    """Which block each pixel row or column is in. The grid need not divide the side; blocks then differ by a pixel."""
    return np.eye(grid, dtype=np.float32)[np.arange(length) * grid // length]


def block_means(values: Float[Array, "b h w"], grid: int) -> Float[Array, "b grid grid"]:
    down, across = (member / member.sum(0) for member in (_membership(length, grid) for length in values.shape[1:]))
    return jnp.einsum("bhw,hi,wj->bij", values, down, across, precision="highest")


def to_pixels(blocks: Array, height: int, width: int) -> Float[Array, "b h w 1"]:
    down, across = (_membership(length, blocks.shape[1]) for length in (height, width))
    return jnp.einsum("bij,hi,wj->bhw", blocks.astype(jnp.float32), down, across, precision="highest")[..., None]


def salient_blocks(saliency: Float[Array, "b h w"], grid: int, count: int) -> Blocks:
    """The foreground: the `count` blocks of highest mean saliency."""
    means = block_means(saliency, grid)
    return (ranks(-means.reshape(len(means), -1)) < count).reshape(means.shape)


def semi_random_mask(key: PRNGKeyArray, foreground: Blocks, count: int) -> Blocks:
    """Mask `count` blocks of each image. They take a quarter to a half of its foreground, where `count` allows."""
    flat = foreground.reshape(len(foreground), -1)
    total, salient = flat.shape[1], flat.sum(1, keepdims=True)
    count_key, order_key = jax.random.split(key)
    hidden = jax.random.randint(count_key, salient.shape, salient // 4, salient // 2 + 1)
    hidden = hidden.clip(jnp.maximum(count - (total - salient), 0), jnp.minimum(count, salient))
    # In this order the foreground comes first, and each group is shuffled.
    place = ranks(jax.random.uniform(order_key, flat.shape) - 2 * flat)
    return jnp.where(flat, place < hidden, place - salient < count - hidden).reshape(foreground.shape)


def _fuse_weights(foregrounds: tuple[Blocks, Blocks], ratio: Float[Array, " b"]) -> Float[Array, "b grid grid"]:
    """Eq. 6: a block that is salient in only one image comes from that image, and any other is blended."""
    first, second = foregrounds
    return jnp.where(first == second, ratio[:, None, None], first)


def blend(images: tuple[Images, Images], weights: Float[Array, "b #h #w 1"]) -> tuple[Images, Float[Array, " b"]]:
    """With the first image's share of the pixels. One weight for each pair is mixup (Zhang et al. 2018)."""
    return weights * images[0] + (1 - weights) * images[1], weights.mean((1, 2, 3))


def cutmix(
    key: PRNGKeyArray, images: tuple[Images, Images], ratio: Float[Array, " b"]
) -> tuple[Images, Float[Array, " b"]]:
    """CutMix (Yun et al. 2019): a box of the second image, of area 1 - `ratio` before the border clips it."""
    down, across = (
        jnp.abs((np.arange(length) + 0.5) / length - centres) < jnp.sqrt(1 - ratio)[:, None] / 2
        for length, centres in zip(images[0].shape[1:3], jax.random.uniform(key, (2, len(ratio), 1)), strict=True)
    )
    return blend(images, 1.0 - (down[:, :, None, None] & across[:, None, :, None]))


def saliency_fuse(
    images: tuple[Images, Images], foregrounds: tuple[Blocks, Blocks], ratio: Float[Array, " b"]
) -> tuple[Images, Float[Array, " b"]]:
    """The fused images, and the first image's share of their pixels, which is its share of the label (Eq. 7)."""
    return blend(images, to_pixels(_fuse_weights(foregrounds, ratio), *images[0].shape[1:3]))


def mask_mix(
    images: tuple[Images, Images],
    foregrounds: tuple[Blocks, Blocks],
    masks: tuple[Blocks, Blocks],
    ratio: Float[Array, " b"],
    fill: Array | float = 0.0,
) -> Images:
    """Eqs. 2 and 3: a block masked in one image comes from the other, and one masked in both is `fill`."""
    weights = jnp.where(masks[0] | masks[1], masks[1], _fuse_weights(foregrounds, ratio))
    weights, blank = (to_pixels(blocks, *images[0].shape[1:3]) for blocks in (weights, masks[0] & masks[1]))
    return jnp.where(blank > 0, fill, blend(images, weights)[0])
