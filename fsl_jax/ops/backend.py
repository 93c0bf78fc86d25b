"""Whether a trace takes the CPU's fast paths or XLA's own operations."""

import jax

# `with stock_ops(True):` traces XLA's own operations on a CPU too, to lower for another platform or to export.
# Being a JAX context, it is part of every `jit` cache key.
stock_ops = jax.make_user_context(default_value=False)


def use_cpu_paths() -> bool:
    return jax.default_backend() == "cpu" and not stock_ops.value


def unfused(x: jax.Array) -> jax.Array:
    """Compute `x` once, in its own shape.

    XLA:CPU would otherwise repeat a long sum in each of its users, or fuse in a reshape and not vectorise the loop.
    """
    return jax.lax.optimization_barrier(x) if use_cpu_paths() else x
