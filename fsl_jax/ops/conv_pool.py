"""A padded 3×3 convolution and a halving max-pool, with the moments that a batch norm between them would take.

On an image, the map between them is by far the largest array of a small network, so a CPU never stores it. Each pooled
pixel comes from one 4×4 window, and the moments come from the windows' covariance.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsl_jax.ops.backend import unfused, use_cpu_paths
from fsl_jax.ops.chunks import chunk_size, over_chunks
from fsl_jax.ops.convolution import conv, patches_of, widened
from fsl_jax.ops.pooling import halving_max_pool, winning_corner
from fsl_jax.sharding import on_own_rows

# Each channel's mean and mean square.
type Moments = tuple[Float[Array, " c"], Float[Array, " c"]]
MOST_CHANNELS = 4


def moments(x: Array) -> Moments:
    exact, axes = x.astype(jnp.float32), tuple(range(x.ndim - 1))
    return exact.mean(axes), (exact * exact).mean(axes)


@jax.jit
def conv_then_pool(
    x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c d"]
) -> tuple[Float[Array, "b h2 w2 d"], Moments]:
    _, height, width, channels = x.shape
    if not use_cpu_paths() or channels > MOST_CHANNELS or height % 2 or width % 2:
        convolved = conv(x, kernel, padding=1)
        return halving_max_pool(convolved), moments(convolved)
    windows = unfused(patches_of(jnp.pad(widened(x), ((0, 0), (1, 1), (1, 1), (0, 0))), 4, 2))
    # The kernel as it lies in the window for each of the four pixels that are pooled, side by side.
    placed = [
        jnp.pad(kernel, ((row, 1 - row), (column, 1 - column), (0, 0), (0, 0))) for row, column in np.ndindex(2, 2)
    ]
    weights = widened(jnp.concatenate(placed, -1)).reshape(16 * channels, -1)

    by_image = windows.reshape(len(x), -1, 16 * channels)
    products = (by_image.mT @ by_image).mean(0) / by_image.shape[1]
    of_corners = by_image.mean((0, 1)) @ weights, (weights * (products @ weights)).sum(0)
    mean, mean_square = (moment.reshape(4, -1).mean(0) for moment in of_corners)
    return on_own_rows(_largest_corner, windows, weights).astype(x.dtype), (mean, mean_square)


def _corners(windows: Array, weights: Array) -> list[Array]:
    return jnp.split(unfused(windows.reshape(-1, len(weights)) @ weights), 4, axis=1)


def _chunk_size(windows: Array, weights: Array) -> int:
    return chunk_size(windows, weights.shape[1])


@jax.custom_vjp
def _largest_corner(windows: Float[Array, "b h w window"], weights: Float[Array, "window corners"]) -> Array:
    def pool(chunk: Array) -> tuple[Array, None]:
        return reduce(jnp.maximum, _corners(chunk, weights)).reshape(*chunk.shape[:3], -1), None

    return over_chunks(pool, _chunk_size(windows, weights), windows)[0]


def _forward(windows: Array, weights: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    def pool(chunk: Array) -> tuple[list[Array], None]:
        return [unfused(part).reshape(*chunk.shape[:3], -1) for part in winning_corner(*_corners(chunk, weights))], None

    (largest, winner), _ = over_chunks(pool, _chunk_size(windows, weights), windows)
    return largest, (windows, weights, winner)


def _backward(saved: tuple[Array, Array, Array], gradient: Array) -> tuple[Array, Array]:
    windows, weights, winner = saved

    def gradients(chunk: Array, winner: Array, gradient: Array) -> tuple[Array, Array]:
        rows = chunk.reshape(-1, len(weights))
        winner, gradient = (unfused(part).reshape(len(rows), 1, -1) for part in (winner, gradient))
        routed = jnp.where(winner == np.arange(4, dtype=np.int8)[:, None], gradient, 0)
        routed = unfused(routed).reshape(len(rows), -1)
        return (routed @ weights.T).reshape(chunk.shape), unfused(rows.T) @ routed

    return over_chunks(gradients, _chunk_size(windows, weights), windows, winner, gradient)


_largest_corner.defvjp(_forward, _backward)
