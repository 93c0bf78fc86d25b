"""A padded 3×3 convolution as Winograd's F(4×4, 3×3) (Lavin and Gray 2016): a quarter of the multiplications.

Each 4×4 output tile comes from a 6×6 input window. After a fixed linear transform of windows and kernel, the
convolution is 36 independent matrix products over channels. The transforms are matrix products too.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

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


def _apply(transform: np.ndarray | tuple, x: Array) -> Array:
    """Apply a one-dimensional transform along both sides of the squares flattened into the leading axis."""
    return jnp.tensordot(np.kron(transform, transform).astype(x.dtype), x, 1)


def _transformed_windows(x: Float[Array, "b h w c"]) -> Float[Array, "36 tiles c"]:
    _, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1 + -height % 4), (1, 1 + -width % 4), (0, 0)))
    # A gather for columns, then slices for rows: XLA:CPU vectorises this pair, but not two gathers.
    columns = x[:, :, np.arange(6)[:, None] + np.arange(0, width, 4)].transpose(2, 0, 1, 3, 4)
    windows = jnp.stack([columns[:, :, row : row + height : 4] for row in range(6)])
    return _apply(WINDOW_TRANSFORM, windows.reshape(36, -1, channels))


def _transformed_tiles(x: Float[Array, "b h w c"]) -> Float[Array, "36 tiles c"]:
    _, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (0, -height % 4), (0, -width % 4), (0, 0)))
    rows = x.reshape(-1, 4, x.shape[2] // 4, 4, channels)
    tiles = jnp.stack([rows[:, row].transpose(2, 0, 1, 3) for row in range(4)])
    return _apply(np.transpose(TILE_TRANSFORM), tiles.reshape(16, -1, channels))


def _convolve(windows: Float[Array, "36 tiles c"], kernel: Float[Array, "3 3 c d"], shape: tuple[int, ...]) -> Array:
    batch, height, width, _ = shape
    rows, columns = -(-height // 4), -(-width // 4)
    tiles = _apply(TILE_TRANSFORM, windows @ _apply(KERNEL_TRANSFORM, kernel.reshape(9, *kernel.shape[2:])))
    tiles = tiles.reshape(4, 4, batch, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    return tiles.reshape(batch, 4 * rows, 4 * columns, -1)[:, :height, :width]


@jax.custom_vjp
def winograd_conv(x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c d"]) -> Float[Array, "b h w d"]:
    return _convolve(_transformed_windows(x), kernel, x.shape)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return winograd_conv(x, kernel), (x, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    # Both gradients come from the output gradient's windows, so the forward pass need not keep its own,
    # which are 2.25 times the size of `x`.
    x, kernel = saved
    windows = _transformed_windows(gradient)
    x_gradient = _convolve(windows, kernel[::-1, ::-1].swapaxes(2, 3), x.shape)
    products = jnp.einsum("ptc,ptd->pcd", _transformed_tiles(x), windows)
    return x_gradient, _apply(np.transpose(KERNEL_TRANSFORM)[::-1], products).reshape(kernel.shape)


winograd_conv.defvjp(_forward, _backward)
