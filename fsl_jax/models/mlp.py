"""The feed-forward pair of ConvNeXt and the ViT."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from fsl_jax.errors import look_up
from fsl_jax.models.layers import Dense, constant


def _swiglu(x: Array) -> Array:
    gate, value = jnp.split(x, 2, -1)
    return jax.nn.silu(gate) * value


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    # `jax.nn.gelu` goes through erfc, which XLA expands to a far longer program than erf.
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "swiglu": _swiglu,
}


class ResponseNorm(nnx.Module):
    """ConvNeXt V2's (Woo et al. 2023): each channel is weighed by its strength over the map, against the others'."""

    def __init__(self, width: int) -> None:
        self.scale, self.bias = nnx.Param(constant(width, 0)), nnx.Param(constant(width, 0))

    def __call__(self, x: Float[Array, "b h w c"]) -> Array:
        strength = jnp.sqrt(jnp.square(x.astype(jnp.float32)).sum((1, 2), keepdims=True) + 1e-24)
        gain = 1 + self.scale[...] * strength / (strength.mean(-1, keepdims=True) + 1e-6)
        return (x * gain + self.bias[...]).astype(x.dtype)


class Mlp(nnx.Module):
    """Widens to `hidden`, which by default is four times, and narrows again."""

    def __init__(
        self, width: int, hidden: int = 0, activation: str = "gelu", *, response_norm: bool = False, rngs: nnx.Rngs
    ) -> None:
        look_up(ACTIVATIONS, activation, "activation")
        self.activation, hidden = activation, hidden or 4 * width
        self.fc1 = Dense(width, 2 * hidden if activation == "swiglu" else hidden, std=0.02, rngs=rngs)
        self.fc2 = Dense(hidden, width, std=0.02, rngs=rngs)
        self.grn = ResponseNorm(hidden) if response_norm else None

    def __call__(self, x: Array) -> Array:
        hidden = ACTIVATIONS[self.activation](self.fc1(x.reshape(-1, x.shape[-1])))
        if self.grn is not None:
            hidden = self.grn(hidden.reshape(*x.shape[:-1], -1)).reshape(hidden.shape)
        return self.fc2(hidden).reshape(x.shape)
