"""Max-pooling. XLA:CPU's gradient of a window reduction is a serial scatter, so there the windows are slices."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from fsl_jax.ops.backend import use_cpu_paths


def _stock_pool(x: Array, size: int) -> Array:
    return lax.reduce_window(x, -np.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), "VALID")


@partial(jax.jit, static_argnames="round_up")
def halving_max_pool(x: Float[Array, "b h w c"], round_up: bool = False) -> Float[Array, "b h2 w2 c"]:
    """2×2 windows at stride 2. An odd last row or column is dropped, or kept with `round_up`."""
    spare = [(0, length % 2 if round_up else -(length % 2), 0) for length in x.shape[1:3]]
    x = lax.pad(x, np.array(-np.inf, x.dtype), [(0, 0, 0), *spare, (0, 0, 0)])
    return _pool_quads(x) if use_cpu_paths() else _stock_pool(x, 2)


def _corners(x: Array) -> list[Array]:
    return [lax.slice(x, (0, row, column, 0), x.shape, (1, 2, 2, 1)) for row in (0, 1) for column in (0, 1)]


@jax.custom_vjp
def _pool_quads(x: Array) -> Array:
    return reduce(jnp.maximum, _corners(x))


def _quads_forward(x: Array) -> tuple[Array, Array]:
    a, b, c, d = _corners(x)
    top, bottom = jnp.maximum(a, b), jnp.maximum(c, d)
    winner = jnp.where(top >= bottom, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return jnp.maximum(top, bottom), winner.astype(jnp.int8)


def _quads_backward(winner: Array, gradient: Array) -> tuple[Array]:
    batch, rows, columns, channels = gradient.shape
    corner = np.arange(4, dtype=np.int8).reshape(2, 1, 2, 1)
    routed = jnp.where(winner[:, :, None, :, None] == corner, gradient[:, :, None, :, None], 0)
    return (routed.reshape(batch, 2 * rows, 2 * columns, channels),)


_pool_quads.defvjp(_quads_forward, _quads_backward)


@jax.jit
def stem_max_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b h2 w2 c"]:
    """3×3 windows at stride 2, padded by one: the pool of an ImageNet ResNet's stem."""
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-np.inf)
    if not use_cpu_paths():
        return _stock_pool(x, 3)
    for axis in (1, 2):
        x = reduce(jnp.maximum, [lax.slice_in_dim(x, start, x.shape[axis] - 2 + start, 2, axis) for start in range(3)])
    return x
