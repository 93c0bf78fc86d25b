"""Which platform a trace is for, and so whether it takes the CPU's fast paths or XLA's own operations."""

import jax

# `with traced_for("gpu"):` traces as that platform would, to compile for it elsewhere. With "any", only operations that
# every platform and converter has are used. Being a JAX context, it is part of every `jit` cache key.
traced_for = jax.make_user_context(default_value=None)


def platform() -> str:
    return traced_for.value or jax.default_backend()


def use_cpu_paths() -> bool:
    return platform() == "cpu"


def compiler_options() -> dict[str, int]:
    """By default XLA:CPU's own loops use half of an AVX-512 register."""
    return {"xla_cpu_prefer_vector_width": 512} if use_cpu_paths() else {}


def unfused(x: jax.Array) -> jax.Array:
    """Compute `x` once, in its own shape.

    XLA:CPU would otherwise repeat a long sum in each of its users, or fuse in a reshape and not vectorise the loop.
    """
    return jax.lax.optimization_barrier(x) if use_cpu_paths() else x
