"""The projectors and predictors of the self-supervised methods."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from fsl_jax.models.layers import BatchNorm, Dense, Training


class Projector(nnx.Module):
    """Linear, batch norm and ReLU between successive `widths`. The last layer is linear, normalised on request."""

    def __init__(
        self, widths: Sequence[int], *, normalise: bool = False, bias: bool = False, dtype: str, rngs: nnx.Rngs
    ) -> None:
        self.dtype = dtype
        self.hidden = nnx.List(Dense(*pair, bias=False, rngs=rngs) for pair in pairwise(widths[:-1]))
        self.norms = nnx.List(BatchNorm(width) for width in widths[1:-1])
        self.output = Dense(widths[-2], widths[-1], bias=bias, rngs=rngs)
        self.output_norm = BatchNorm(widths[-1], affine=False) if normalise else None

    def __call__(self, x: Float[Array, "b inputs"], training: Training) -> Float[Array, "b outputs"]:
        x = x.astype(self.dtype)
        for layer, norm in zip(self.hidden, self.norms, strict=True):
            x = jax.nn.relu(norm(layer(x, wide=True), training))
        x = self.output(x, wide=True).astype(jnp.float32)
        return x if self.output_norm is None else self.output_norm(x, training)
