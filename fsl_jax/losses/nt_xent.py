"""SimCLR's loss, computed a block of columns at a time so that the 2B × 2B matrix never exists."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsl_jax.shapes import checked
from fsl_jax.sharding import everywhere
from fsl_jax.vectors import matmul, unit

BLOCK = 256


@checked
def nt_xent(first: Float[Array, "b d"], second: Float[Array, "b d"], temperature: float = 0.1) -> Float[Array, ""]:
    """Dual-model paper, Eq. 1, averaged over all 2B views."""
    pairs = unit(jnp.stack([first, second], 1))
    positive = (pairs[:, 0] * pairs[:, 1]).sum(-1).mean() / temperature
    return _mean_log_partition(pairs.reshape(-1, pairs.shape[-1]), temperature) - positive


def _blocks(x: Array) -> Array:
    """Gathered on every device before the loop, which would otherwise gather them at each turn."""
    size = min(BLOCK, len(x))
    return everywhere(jnp.pad(x, [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1)).reshape(-1, size, *x.shape[1:]))


def _scores(z: Array, columns: Array, start: Array, temperature: float) -> Array:
    """Every row against one block of columns, with a view's own column and the padding at minus infinity."""
    index = start + np.arange(len(columns))
    hidden = (index == np.arange(len(z))[:, None]) | (index >= len(z))
    return jnp.where(hidden, -jnp.inf, matmul(z, columns.T / temperature))


def _log_partitions(z: Array, temperature: float) -> Float[Array, " n"]:
    def add_block(total: tuple[Array, Array], block: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        scores = _scores(z, *block, temperature)
        peak = jnp.maximum(total[0], scores.max(1))
        return (peak, total[1] * jnp.exp(total[0] - peak) + jnp.exp(scores - peak[:, None]).sum(1)), None

    empty = jnp.full_like(z[:, 0], -1 / temperature), jnp.zeros_like(z[:, 0])
    (peak, total), _ = jax.lax.scan(add_block, empty, (_blocks(z), jnp.arange(0, len(z), BLOCK)))
    return peak + jnp.log(total)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _mean_log_partition(z: Float[Array, "n d"], temperature: float) -> Array:
    return _log_partitions(z, temperature).mean()


def _forward(z: Array, temperature: float) -> tuple[Array, tuple[Array, Array]]:
    partitions = _log_partitions(z, temperature)
    return partitions.mean(), (z, partitions)


def _backward(temperature: float, saved: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    z, partitions = saved

    def add_block(total: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
        columns, start, column_partitions = block
        scores = _scores(z, columns, start, temperature)
        # The scores are symmetric, so one product serves a view both as an anchor and as a negative.
        weights = jnp.exp(scores - partitions[:, None]) + jnp.exp(scores - column_partitions)
        return total + matmul(weights, columns), None

    blocks = _blocks(z), jnp.arange(0, len(z), BLOCK), _blocks(partitions)
    return (jax.lax.scan(add_block, jnp.zeros_like(z), blocks)[0] * (gradient / (temperature * len(z))),)


_mean_log_partition.defvjp(_forward, _backward)
