"""Max-pooling. XLA's gradient of a window reduction is a scatter on a CPU and a GPU, so there windows are slices."""

from collections.abc import Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from fsl_jax.ops.backend import platform, unfused, use_cpu_paths


@partial(jax.jit, static_argnames="round_up")
def halving_max_pool(x: Float[Array, "b h w c"], round_up: bool = False) -> Float[Array, "b h2 w2 c"]:
    """2×2 windows at stride 2. An odd last row or column is dropped, or kept with `round_up`."""
    if platform() not in ("cpu", "gpu"):
        return nnx.max_pool(x, window_shape=(2, 2), strides=(2, 2), padding="SAME" if round_up else "VALID")
    return _pool_quads(_evened(x, round_up, -np.inf))


def _evened(x: Array, round_up: bool, filling: float) -> Array:
    spare = [(0, length % 2 if round_up else -(length % 2), 0) for length in x.shape[1:3]]
    return lax.pad(x, np.array(filling, x.dtype), [(0, 0, 0), *spare, (0, 0, 0)])


def pool_scaled_sum(maps: Sequence[Array], affines: Sequence[tuple[Array, Array]], round_up: bool) -> Array:
    """`halving_max_pool` of a sum of maps, each under the gain and offset of its batch norm."""
    if platform() != "gpu":
        return halving_max_pool(_scaled_sum(maps, affines), round_up)
    # With the winners picked first, the norms' gradients read a quarter of each map.
    total = _evened(lax.stop_gradient(_scaled_sum(maps, affines)), round_up, -np.inf)
    _, winner = winning_corner(*_corners(total))
    return _scaled_sum([_picked(_evened(x, round_up, 0), winner) for x in maps], affines)


def _scaled_sum(maps: Sequence[Array], affines: Sequence[tuple[Array, Array]]) -> Array:
    terms = [(x * gain + offset).astype(x.dtype) for x, (gain, offset) in zip(maps, affines, strict=True)]
    return reduce(jnp.add, terms)


@jax.custom_vjp
def _picked(x: Array, winner: Array) -> Array:
    return lax.select_n(winner.astype(np.int32), *_corners(x))


_picked.defvjp(lambda x, winner: (_picked(x, winner), winner), lambda *saved: (*_quads_backward(*saved), None))


def _corners(x: Array) -> list[Array]:
    return [lax.slice(x, (0, row, column, 0), x.shape, (1, 2, 2, 1)) for row in (0, 1) for column in (0, 1)]


@jax.custom_vjp
def _pool_quads(x: Array) -> Array:
    return reduce(jnp.maximum, _corners(x))


def _quads_forward(x: Array) -> tuple[Array, Array]:
    return winning_corner(*_corners(x))


def winning_corner(a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array]:
    """The largest of four values, and the first place that has it."""
    top, bottom = jnp.maximum(a, b), jnp.maximum(c, d)
    winner = jnp.where(top >= bottom, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return jnp.maximum(top, bottom), winner.astype(jnp.int8)


def _quads_backward(winner: Array, gradient: Array) -> tuple[Array]:
    batch, rows, columns, channels = gradient.shape
    corner = np.arange(4, dtype=np.int8).reshape(2, 1, 2, 1)
    routed = jnp.where(winner[:, :, None, :, None] == corner, gradient[:, :, None, :, None], 0)
    return (unfused(routed).reshape(batch, 2 * rows, 2 * columns, channels),)


_pool_quads.defvjp(_quads_forward, _quads_backward)


@jax.jit
def stem_max_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b h2 w2 c"]:
    """3×3 windows at stride 2, padded by one: the pool of an ImageNet ResNet's stem."""
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-np.inf)
    if not use_cpu_paths():
        return nnx.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding="VALID")
    for axis in (1, 2):
        x = reduce(jnp.maximum, [lax.slice_in_dim(x, start, x.shape[axis] - 2 + start, 2, axis) for start in range(3)])
    return x
