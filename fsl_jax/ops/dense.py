"""A dense layer's product. XLA:CPU takes a slower kernel when the left operand is transposed, as in its gradient."""

import jax
from jaxtyping import Array, Float

from fsl_jax.ops.backend import unfused, use_cpu_paths


def dense(x: Float[Array, "... c"], kernel: Float[Array, "c d"]) -> Float[Array, "... d"]:
    return _product(x, kernel) if use_cpu_paths() else x @ kernel


@jax.custom_vjp
def _product(x: Array, kernel: Array) -> Array:
    return x @ kernel


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return x @ kernel, (x, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    inputs, outputs = (part.reshape(-1, part.shape[-1]) for part in (x, gradient))
    # The narrower operand is the one that is transposed in memory.
    if len(kernel) <= kernel.shape[1]:
        return gradient @ kernel.T, unfused(inputs.T) @ outputs
    return gradient @ kernel.T, unfused(unfused(outputs.T) @ inputs).T


_product.defvjp(_forward, _backward)
