"""A dense layer's product. XLA:CPU takes a slower kernel when the left operand is transposed, as in its gradient."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

from fsl_jax.ops.backend import unfused, use_cpu_paths
from fsl_jax.ops.precision import operand_type


def dense(x: Float[Array, "... c"], kernel: Float[Array, "c d"]) -> Float[Array, "... d"]:
    return _product(x, kernel, operand_type(x, min(kernel.shape))) if use_cpu_paths() else x @ kernel


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _product(x: Array, kernel: Array, operands: jnp.dtype) -> Array:
    return _forward(x, kernel, operands)[0]


def _forward(x: Array, kernel: Array, operands: jnp.dtype) -> tuple[Array, tuple[Array, Array]]:
    saved = x.astype(operands), kernel.astype(operands)
    return jnp.matmul(*saved, preferred_element_type=x.dtype), saved


def _transposed(x: Float[Array, "n c"]) -> Float[Array, "c n"]:
    """Moved in memory. The extra axis hides that from XLA, which widens a transposed bfloat16 operand to float32."""
    return unfused(x.T[None])[0]


def _backward(operands: jnp.dtype, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    times, (x, kernel) = partial(jnp.einsum, preferred_element_type=gradient.dtype), saved
    inputs, outputs = (part.astype(operands).reshape(-1, part.shape[-1]) for part in (x, gradient))
    x_gradient = times("nd,cd->nc", outputs, kernel).reshape(x.shape)
    # Whichever way round moves fewer values.
    if inputs.size <= outputs.size + kernel.size:
        return x_gradient, times("cn,nd->cd", _transposed(inputs), outputs)
    return x_gradient, _transposed(unfused(times("dn,nc->dc", _transposed(outputs), inputs)))


_product.defvjp(_forward, _backward)


def in_int8(x: Any, axis: int, largest: int = 127) -> tuple[Any, Any]:
    """An array of JAX's or NumPy's as signed bytes, and the size of their step, which is one along `axis`."""
    steps = abs(x).max(axis, keepdims=True) / largest + 1e-30
    return (x * (1 / steps)).round().astype(jnp.int8), steps


def int8_dense(x: Float[Array, "... c"], kernel: Int8[Array, "c d"], steps: Float[Array, "1 d"]) -> Array:
    """Each row of `x` has a step of its own, so its result depends on no other."""
    rows, row_steps = in_int8(x.reshape(-1, x.shape[-1]), axis=1)
    product = jnp.matmul(rows, kernel, preferred_element_type=jnp.int32) * row_steps * steps
    return product.reshape(*x.shape[:-1], -1)
