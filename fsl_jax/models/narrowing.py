"""An encoder's dense layers in the type that its precision multiplies in, so that no batch converts them again."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from fsl_jax import ops
from fsl_jax.models.encoder import Encoder
from fsl_jax.models.layers import Dense
from fsl_jax.models.mlp import Mlp


class Int8Dense(nnx.Module):
    def __init__(self, layer: Dense) -> None:
        self.kernel, self.steps = map(nnx.Param, ops.in_int8(np.asarray(layer.kernel[...]), axis=0))
        self.bias = layer.bias

    def __call__(self, x: Array) -> Array:
        x = ops.int8_dense(x, self.kernel[...], self.steps[...])
        return x if self.bias is None else x + self.bias[...]


def narrowed(encoder: Encoder) -> Encoder:
    """A copy for embedding alone."""
    if encoder.precision not in ops.NARROW_PRECISIONS:
        return encoder
    encoder = nnx.clone(encoder)
    modules = [module for _, module in nnx.iter_modules(encoder)]
    # A few of its channels dwarf the rest. In DINOv2-S, int8 there would cause nine tenths of all the error.
    first_mlp = next((module for module in modules if isinstance(module, Mlp)), None)
    for module in modules:
        for name, layer in list(vars(module).items()):
            if type(layer) is not Dense or min(layer.kernel.shape) < ops.FEWEST_NARROWED:
                continue
            if encoder.precision == "int8" and module is not first_mlp:
                setattr(module, name, Int8Dense(layer))
            else:
                layer.kernel = nnx.Param(np.asarray(layer.kernel[...]).astype(jnp.bfloat16))
    return encoder
