"""A padded 3×3 convolution as Winograd's F(4×4, 3×3) (Lavin and Gray 2016): a quarter of the multiplications.

Each 4×4 output tile comes from a 6×6 input window. After a fixed linear transform of windows and kernel, the
convolution is 36 independent matrix products over channels. The transforms are bound by memory, so a batch goes
through in chunks that stay in the cache, laid out with the image and channel innermost so that every loop is long.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from fsl_jax.ops.backend import unfused
from fsl_jax.ops.chunks import chunk_size, over_chunks

# Interpolation at 0, ±1, ±2 and infinity.
WINDOW_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
KERNEL_TRANSFORM = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
TILE_TRANSFORM = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


# Fewer tiles than this in a chunk, and reading the transformed kernel outweighs multiplying by it.
FEWEST_TILES = 128


def _combine(transform: np.ndarray | tuple, parts: list[Array]) -> Array:
    """`transform @ parts`, as sums that leave out its zeros."""
    terms = [[part * float(weight) for weight, part in zip(row, parts, strict=True) if weight] for row in transform]
    return jnp.stack([sum(row[1:], row[0]) for row in terms])


def _transformed(x: Float[Array, "b h w c"], transform: np.ndarray | tuple) -> Float[Array, "36 tiles c"]:
    """The transform of each 4×4 tile, with a border if the transform takes six values."""
    _, height, width, channels = x.shape
    taps = len(transform[0])
    padding = [(taps // 2 - 2, taps // 2 - 2 + -length % 4) for length in (height, width)]
    x = jnp.pad(x.transpose(1, 2, 0, 3), (*padding, (0, 0), (0, 0)))
    x = unfused(x).reshape(*x.shape[:2], -1)
    for length in (width, height):  # Each pass adds a leading axis, so the side to cut is always the second.
        span = (length - 1) // 4 * 4 + 1
        x = _combine(transform, [lax.slice_in_dim(x, tap, tap + span, 4, 1) for tap in range(taps)])
    return x.reshape(36, -1, channels)


def _untransformed(products: Float[Array, "36 tiles d"], shape: tuple[int, ...]) -> Float[Array, "b h w d"]:
    batch, height, width, _ = shape
    rows, columns = -(-height // 4), -(-width // 4)
    tiles = _combine(TILE_TRANSFORM, list(products.reshape(6, 6, -1)))
    tiles = _combine(TILE_TRANSFORM, [tiles[:, column] for column in range(6)])
    tiles = tiles.reshape(4, 4, rows, columns, batch, -1).transpose(4, 2, 1, 3, 0, 5)
    return tiles.reshape(batch, 4 * rows, 4 * columns, -1)[:, :height, :width]


def _both_sides(transform: np.ndarray | tuple, squares: Float[Array, "... c d"]) -> Float[Array, "positions c d"]:
    squares = squares.reshape(-1, *squares.shape[-2:])
    return jnp.tensordot(np.kron(transform, transform).astype(squares.dtype), squares, 1)


def _chunk_size(x: Array, kernel: Array) -> int:
    channels = max(kernel.shape[2:])
    return chunk_size(x, channels, fewest_pixels=16 * max(FEWEST_TILES, channels))


@jax.custom_vjp
def winograd_conv(x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c d"]) -> Float[Array, "b h w d"]:
    weights = _both_sides(KERNEL_TRANSFORM, kernel)

    def convolve(chunk: Array) -> tuple[Array, None]:
        return _untransformed(_transformed(chunk, WINDOW_TRANSFORM) @ weights, chunk.shape), None

    return over_chunks(convolve, _chunk_size(x, kernel), x)[0]


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return winograd_conv(x, kernel), (x, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    weights = _both_sides(np.fliplr(KERNEL_TRANSFORM), kernel)  # Of the kernel turned half a circle.

    # Both gradients come from the output gradient's windows, so the forward pass need not keep its own,
    # which are 2.25 times the size of `x`.
    def gradients(x: Array, gradient: Array) -> tuple[Array, Array]:
        tiles, windows = _transformed(x, np.transpose(TILE_TRANSFORM)), _transformed(gradient, WINDOW_TRANSFORM)
        x_gradient = _untransformed(jnp.einsum("ptd,pcd->ptc", windows, weights), x.shape)
        # A transposed left operand would take a kernel that is five times slower.
        return x_gradient, unfused(tiles.mT) @ windows

    x_gradient, products = over_chunks(gradients, _chunk_size(x, kernel), x, gradient)
    return x_gradient, _both_sides(np.transpose(KERNEL_TRANSFORM)[::-1], products).reshape(kernel.shape)


winograd_conv.defvjp(_forward, _backward)
