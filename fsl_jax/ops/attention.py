"""Attention. On a recent NVIDIA GPU it is one fused kernel, which never stores the weights."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsl_jax.ops.backend import platform, traced_for, unfused
from fsl_jax.ops.precision import operand_type

type Heads = Float[Array, "b tokens heads depth"]


def _can_fuse(query: Heads) -> bool:
    depth = query.shape[-1]
    if platform() != "gpu" or query.dtype != jnp.bfloat16 or depth % 8 or depth > 128:
        return False
    if traced_for.value:  # The only GPU that is compiled for from elsewhere is an H100.
        return True
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


@jax.jit
def attend(query: Heads, key: Heads, value: Heads) -> Heads:
    return (_fused if _can_fuse(query) and query.shape == key.shape else _in_steps)(query, key, value)


def _fused(query: Heads, key: Heads, value: Heads, implementation: Literal["cudnn", "xla"] = "cudnn") -> Heads:
    batch, tokens = query.shape[:2]
    if tokens % 2 == 0:
        return jax.nn.dot_product_attention(query, key, value, implementation=implementation)
    # cuDNN takes only even lengths.
    padded = (jnp.pad(part, ((0, 0), (0, 1), (0, 0), (0, 0))) for part in (query, key, value))
    lengths = jnp.full(batch, tokens, jnp.int32)
    return jax.nn.dot_product_attention(*padded, key_value_seq_lengths=lengths, implementation=implementation)[:, :-1]


def _in_steps(query: Heads, key: Heads, value: Heads) -> Heads:
    dtype, depth = query.dtype, query.shape[-1]
    operands, times = operand_type(query, depth), partial(jnp.matmul, preferred_element_type=jnp.float32)
    query, key, value = (part.astype(operands).swapaxes(1, 2) for part in (query * depth**-0.5, key, value))
    scores = times(query, unfused(key.mT))
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True))).astype(operands)
    # A column of ones sums the weights within the product, and the result is less to divide than they are.
    mixed = times(weights, jnp.pad(value, ((0, 0), (0, 0), (0, 0), (0, 1)), constant_values=1))
    return (mixed[..., :depth] / mixed[..., depth:]).astype(dtype).swapaxes(1, 2)
