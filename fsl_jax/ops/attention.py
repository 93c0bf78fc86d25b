"""Attention. On a recent NVIDIA GPU it is one fused kernel, which never stores the weights."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsl_jax.ops.backend import platform, traced_for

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
    return (_fused if _can_fuse(query) else _in_steps)(query, key, value)


def _fused(query: Heads, key: Heads, value: Heads, implementation: Literal["cudnn", "xla"] = "cudnn") -> Heads:
    batch, tokens = query.shape[:2]
    if tokens % 2 == 0:
        return jax.nn.dot_product_attention(query, key, value, implementation=implementation)
    # cuDNN takes only even lengths.
    padded = (jnp.pad(part, ((0, 0), (0, 1), (0, 0), (0, 0))) for part in (query, key, value))
    lengths = jnp.full(batch, tokens, jnp.int32)
    return jax.nn.dot_product_attention(*padded, key_value_seq_lengths=lengths, implementation=implementation)[:, :-1]


def _in_steps(query: Heads, key: Heads, value: Heads) -> Heads:
    query, key, value = (part.swapaxes(1, 2) for part in (query * query.shape[-1] ** -0.5, key, value))
    scores = jnp.matmul(query, key.mT, preferred_element_type=jnp.float32)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    # Dividing the result, which is smaller than the weights, saves a pass over them.
    mixed = (weights.astype(value.dtype) @ value) / weights.sum(-1, keepdims=True)
    return mixed.astype(value.dtype).swapaxes(1, 2)
