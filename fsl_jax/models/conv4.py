"""Conv-4 (Vinyals et al. 2016): blocks of convolution, batch norm, ReLU and pooling."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from fsl_jax import ops
from fsl_jax.activations import Activations
from fsl_jax.models.layers import ConvNorm, LayeredBackbone, Training, run_blocks


class Block(ConvNorm):
    def __call__(self, x: Array, training: Training | None) -> Array:
        # Pooling first leaves the norm and ReLU a quarter of the values. They commute with the maximum once the
        # channels that the norm scales by a negative number are turned over.
        assert self.norm.scale is not None
        sign = jnp.where(self.norm.scale[...] < 0, -1.0, 1.0)
        turned, (mean, mean_square) = ops.conv_then_pool(x, (self.conv.kernel[...] * sign).astype(x.dtype))
        gain, offset = self.norm.affine(training and (sign * mean, mean_square))
        return jax.nn.relu(turned * (sign * gain) + offset).astype(x.dtype)


class Conv4(LayeredBackbone):
    """The features are the last map, flattened, so their number depends on the image size."""

    def __init__(self, *, widths: Sequence[int] = (64, 64, 64, 64), rngs: nnx.Rngs) -> None:
        self.blocks = nnx.List(Block(inputs, outputs, 3, rngs=rngs) for inputs, outputs in pairwise((3, *widths)))
        self.smallest_input = 2 ** len(widths)
        self.width = widths[-1]

    def feature_count(self, image_size: int) -> int:
        return self.width * (image_size // self.smallest_input) ** 2

    def activations(self, x: Array, training: Training | None) -> Activations:
        maps = run_blocks(self.blocks, x, training)
        return Activations(maps[-1].reshape(x.shape[0], -1).astype(jnp.float32), maps)
