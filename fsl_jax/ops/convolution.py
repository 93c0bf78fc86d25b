"""Convolutions. XLA:CPU is quick at matrix products and slow at convolution gradients, so there they are products."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsl_jax.ops.backend import unfused, use_cpu_paths
from fsl_jax.ops.dense import dense
from fsl_jax.ops.depthwise import shifted_depthwise
from fsl_jax.ops.winograd import winograd_conv
from fsl_jax.sharding import on_own_rows

LAYOUT = ("NHWC", "HWIO", "NHWC")


@partial(jax.jit, static_argnames=("stride", "padding"))
def conv(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c d"], stride: int = 1, padding: int = 0
) -> Float[Array, "b h2 w2 d"]:
    if not use_cpu_paths():
        return lax.conv_general_dilated(x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=LAYOUT)
    size = kernel.shape[0]
    batch, height, width, channels = x.shape
    # Winograd's transforms pay only when enough channels and pixels share them.
    if (
        (size, stride, padding) == (3, 1, 1)
        and channels >= 16
        and min(height, width) > 2
        and batch * height * width >= 256
    ):
        # The transforms magnify rounding, in their results as much as in their sums: fifteenfold in bfloat16.
        return on_own_rows(winograd_conv, widened(x), widened(kernel)).astype(x.dtype)
    patches = patches_of(jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0))), size, stride)
    product = dense(unfused(patches).reshape(-1, patches.shape[-1]), kernel.reshape(-1, kernel.shape[-1]))
    return unfused(product.reshape(*patches.shape[:3], -1))


def patches_of(x: Float[Array, "b h w c"], size: int, stride: int) -> Float[Array, "b h2 w2 patch"]:
    batch, height, width, channels = x.shape
    rows, columns = (height - size) // stride + 1, (width - size) // stride + 1
    if size == stride:
        tiles = x[:, : rows * size, : columns * size].reshape(batch, rows, size, columns, size * channels)
        return tiles.swapaxes(2, 3).reshape(batch, rows, columns, -1)
    for axis, count in ((2, columns), (1, rows)):
        span = (count - 1) * stride + 1
        x = jnp.concatenate([lax.slice_in_dim(x, start, start + span, stride, axis) for start in range(size)], -1)
    return x


@jax.jit
def depthwise_conv(x: Float[Array, "b h w c"], kernel: Float[Array, "k k 1 c"]) -> Float[Array, "b h w c"]:
    """One odd-sized filter a channel, padded so that the map keeps its size."""
    if not use_cpu_paths():
        return lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=LAYOUT, feature_group_count=x.shape[-1]
        )
    return shifted_depthwise(widened(x), widened(kernel[:, :, 0])).astype(x.dtype)


def widened(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
