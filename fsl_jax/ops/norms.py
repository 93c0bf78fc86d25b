"""Norms, in as few passes over their maps as the gradients allow.

Left alone, XLA:GPU stores each float32 map that has several users. Here the backward pass keeps only the inputs and
their statistics, and each of its kernels computes what it needs from those, since it reads them anyway.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsl_jax.ops.backend import platform

type Map = Float[Array, "... c"]
type Vector = Float[Array, " c"]


def _anew[T](arrays: T, use: int) -> T:
    """Behind a barrier they look new to XLA, which then shares nothing that is computed from them."""
    return jax.lax.optimization_barrier((arrays, use))[0]


def scale_and_rectify(x: Map, gain: Vector, offset: Vector, slope: float) -> Map:
    """A batch norm's multiply-add, then a ReLU with this `slope` below zero."""
    return (_lean_rectify if platform() == "gpu" else _rectify)(x, gain, offset, slope)


def _rectify(x: Map, gain: Vector, offset: Vector, slope: float) -> Map:
    scaled = (x.astype(jnp.float32) * gain + offset).astype(x.dtype)
    return jax.nn.leaky_relu(scaled, slope) if slope else jax.nn.relu(scaled)


def _rectify_forward(x: Map, gain: Vector, offset: Vector, slope: float) -> tuple[Map, tuple[Array, ...]]:
    return _rectify(x, gain, offset, slope), (x, gain, offset)


def _rectify_backward(slope: float, saved: tuple[Array, ...], gradient: Map) -> tuple[Array, ...]:
    x, *vectors = saved

    def gradients(use: int) -> tuple[Array, ...]:
        return jax.vjp(partial(_rectify, slope=slope), x, *_anew(vectors, use))[1](gradient)

    return gradients(0)[0], *gradients(1)[1:]


_lean_rectify = jax.custom_vjp(_rectify, nondiff_argnums=(3,))
_lean_rectify.defvjp(_rectify_forward, _rectify_backward)


@partial(jax.jit, static_argnames="epsilon")
def layer_norm(x: Map, scale: Vector, bias: Vector, epsilon: float = 1e-6) -> Map:
    return (_lean_layer_norm if platform() == "gpu" else _layer_norm)(x, scale, bias, epsilon)


def _layer_norm(x: Map, scale: Vector, bias: Vector, epsilon: float = 1e-6) -> Map:
    return _layer_norm_forward(x, scale, bias, epsilon)[0]


def _layer_norm_forward(x: Map, scale: Vector, bias: Vector, epsilon: float) -> tuple[Map, tuple[Array, ...]]:
    mean = x.mean(-1, keepdims=True, dtype=jnp.float32)
    centred = x - mean
    inverse_deviation = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + epsilon)
    return (centred * inverse_deviation * scale + bias).astype(x.dtype), (x, mean, inverse_deviation, scale)


def _layer_norm_backward(epsilon: float, saved: tuple[Array, ...], gradient: Map) -> tuple[Array, ...]:
    x, *statistics, scale = saved
    rows = tuple(range(x.ndim - 1))

    mean, inverse_deviation = _anew(statistics, 0)
    standard, scaled = (x - mean) * inverse_deviation, gradient * scale
    tangent = scaled - scaled.mean(-1, keepdims=True) - standard * (scaled * standard).mean(-1, keepdims=True)
    x_gradient = (tangent * inverse_deviation).astype(x.dtype)

    mean, inverse_deviation = _anew(statistics, 1)
    return x_gradient, (gradient * ((x - mean) * inverse_deviation)).sum(rows), gradient.sum(rows, dtype=jnp.float32)


_lean_layer_norm = jax.custom_vjp(_layer_norm, nondiff_argnums=(3,))
_lean_layer_norm.defvjp(_layer_norm_forward, _layer_norm_backward)
