"""Comparing feature vectors, in full float32 precision on every platform."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def matmul(left: Array, right: Array) -> Array:
    # By default, accelerators round float32 operands to fewer bits.
    return jnp.matmul(left, right, precision="highest")


def inverse_lengths(x: Float[Array, "... d"]) -> Float[Array, "... 1"]:
    """Zero for a zero vector, which has no direction. Any floor on its length would give it a huge gradient."""
    squares = (x * x).sum(-1, keepdims=True)
    is_zero = squares < 1e-24
    return jnp.where(is_zero, 0, jax.lax.rsqrt(jnp.where(is_zero, 1, squares)))


def unit(x: Float[Array, "... d"]) -> Float[Array, "... d"]:
    """Vectors scaled to length one, in at least float32. A zero vector stays zero, and has no gradient."""
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return x * inverse_lengths(x)


def cosines(left: Float[Array, "... n d"], right: Float[Array, "... m d"]) -> Float[Array, "... n m"]:
    return matmul(unit(left), unit(right).mT)


def agreement(left: Float[Array, "n d"], right: Float[Array, "n d"]) -> Float[Array, ""]:
    """The mean cosine between the rows of each pair."""
    return (unit(left) * unit(right)).sum(-1).mean()


def squared_distances(left: Float[Array, "... n d"], right: Float[Array, "... m d"]) -> Float[Array, "... n m"]:
    # Moving the origin among the points keeps the expansion below from cancelling when they lie far from zero.
    origin = jax.lax.stop_gradient(right[..., :1, :])
    left, right = left - origin, right - origin
    lengths = (left * left).sum(-1)[..., None] + (right * right).sum(-1)[..., None, :]
    return jnp.maximum(lengths - 2 * matmul(left, right.mT), 0)


def spread(x: Float[Array, "n d"]) -> Float[Array, ""]:
    """How far the directions lie from their mean: near 1 when evenly scattered, 0 when collapsed to one."""
    return jnp.sqrt(unit(x).var(0).sum())


def ranks(values: Float[Array, "... n"]) -> Int[Array, "... n"]:
    """Each value's place in ascending order along the last axis, with ties in order of position."""
    # All pairs are compared, which for a short axis is far quicker than two sorts.
    earlier = jnp.tri(values.shape[-1], k=-1, dtype=bool)
    this, other = values[..., :, None], values[..., None, :]
    return ((other < this) | ((other == this) & earlier)).sum(-1)
