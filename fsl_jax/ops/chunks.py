"""Working through a batch of maps in chunks that fit a core's cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

CHUNK_VALUES = 2**17


def chunk_size(x: Float[Array, "b h w c"], channels: int, fewest_pixels: int = 0) -> int:
    """Images in a chunk, if `channels` is the most that the work will have. A divisor of the batch is preferred."""
    ideal = max(1, max(CHUNK_VALUES // channels, fewest_pixels) // (x.shape[1] * x.shape[2]))
    sizes = range(min(len(x), max(1, ideal // 2)), min(len(x), 2 * ideal) + 1)
    return min(sizes, key=lambda size: (-len(x) % size, abs(size - ideal)))


def over_chunks(function: Callable[..., tuple[Any, Any]], size: int, *batches: Array) -> tuple[Any, Any]:
    """`function`'s first results joined, and its second summed. The last chunk is filled up with zeros."""
    count = len(batches[0])
    if size == count:
        return function(*batches)
    padded = [jnp.pad(batch, [(0, -count % size)] + [(0, 0)] * (batch.ndim - 1)) for batch in batches]
    function = jax.jit(function)  # Traced once, for its shapes and for the loop.

    def results(index: Array) -> tuple[Any, Any]:
        return function(*(lax.dynamic_slice_in_dim(batch, index * size, size) for batch in padded))

    # Not `scan`, whose reshapes would be fused into the operations around it and keep them from vectorising.
    def step(index: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        rows, term = results(index)
        insert = partial(lax.dynamic_update_slice_in_dim, start_index=index * size, axis=0)
        return jax.tree.map(insert, state[0], rows), jax.tree.map(jnp.add, state[1], term)

    rows, term = jax.eval_shape(results, 0)
    joined = jax.tree.map(lambda part: lax.empty((len(padded[0]), *part.shape[1:]), part.dtype), rows)
    joined, total = lax.fori_loop(0, len(padded[0]) // size, step, (joined, jax.tree.map(jnp.zeros_like, term)))
    return jax.tree.map(lambda part: part[:count], joined), total
