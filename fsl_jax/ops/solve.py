"""A linear solve that several devices may run at once."""

import jax
from jaxtyping import Array, Float

from fsl_jax.ops.backend import use_cpu_paths


def positive_solve(matrix: Float[Array, "n n"], right: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """For a positive definite `matrix`. It has no reverse-mode gradient."""
    # XLA:CPU's batched solve holds a worker while it waits for others, so one on every core waits for ever.
    return (jax.custom_batching.sequential_vmap(_by_cholesky) if use_cpu_paths() else _by_cholesky)(matrix, right)


def _by_cholesky(matrix: Array, right: Array) -> Array:
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), right)
