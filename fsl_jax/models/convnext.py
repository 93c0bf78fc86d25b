"""ConvNeXt (Liu et al. 2022), of any depths and widths."""

from collections.abc import Sequence

import numpy as np
from flax import nnx
from jaxtyping import Array

from fsl_jax import ops
from fsl_jax.activations import Activations
from fsl_jax.models.layers import (
    Conv,
    LayeredBackbone,
    LayerNorm,
    Training,
    constant,
    drop_path,
    normal,
    run_blocks,
    spatial_mean,
)
from fsl_jax.models.mlp import Mlp


class Block(nnx.Module):
    def __init__(self, width: int, drop_rate: float, *, v2: bool = False, rngs: nnx.Rngs) -> None:
        self.kernel = normal(rngs, (7, 7, 1, width), 0.02)
        self.bias = nnx.Param(constant(width, 0))
        self.norm = LayerNorm(width)
        self.mlp = Mlp(width, response_norm=v2, rngs=rngs)
        self.gamma = nnx.Param(constant(width, 1 if v2 else 1e-6))
        self.drop_rate = drop_rate

    def __call__(self, x: Array, training: Training | None) -> Array:
        branch = ops.depthwise_conv(x, self.kernel[...].astype(x.dtype)) + self.bias[...].astype(x.dtype)
        branch = self.mlp(self.norm(branch)) * self.gamma[...].astype(x.dtype)
        return x + drop_path(branch, self.drop_rate, training)


class Stage(nnx.Module):
    """A patch convolution with its norm, then blocks. The first stage's is the stem, which normalises afterwards."""

    def __init__(
        self, inputs: int, width: int, drop_rates: Sequence[float], *, stem: bool, v2: bool, rngs: nnx.Rngs
    ) -> None:
        size = 4 if stem else 2
        self.stem = stem
        self.norm = LayerNorm(width if stem else inputs)
        self.conv = Conv(inputs, width, size, stride=size, bias=True, std=0.02, rngs=rngs)
        self.blocks = nnx.List(Block(width, rate, v2=v2, rngs=rngs) for rate in drop_rates)

    def __call__(self, x: Array, training: Training | None) -> Array:
        x = self.norm(self.conv(x)) if self.stem else self.conv(self.norm(x))
        return run_blocks(self.blocks, x, training)[-1]


class ConvNeXt(LayeredBackbone):
    """`drop_rate` is the last block's stochastic depth; it rises linearly from zero at the first.

    With `v2` the blocks have ConvNeXt V2's response norm, and their layer scales start at one, which is as without.
    """

    def __init__(
        self,
        *,
        depths: Sequence[int] = (3, 3, 9, 3),
        widths: Sequence[int] = (96, 192, 384, 768),
        drop_rate: float = 0.0,
        v2: bool = False,
        last_epsilon: float = 1e-6,
        rngs: nnx.Rngs,
    ) -> None:
        rates = np.split(np.linspace(0, drop_rate, sum(depths)), np.cumsum(depths)[:-1])
        self.stages = nnx.List(
            Stage(inputs, width, stage_rates.tolist(), stem=index == 0, v2=v2, rngs=rngs)
            for index, (inputs, width, stage_rates) in enumerate(zip((3, *widths[:-1]), widths, rates, strict=True))
        )
        self.norm = LayerNorm(widths[-1], last_epsilon)
        self.v2 = v2
        self.width = widths[-1]
        self.smallest_input = 2 ** (len(widths) + 1)

    def activations(self, x: Array, training: Training | None) -> Activations:
        maps = []
        for index, stage in enumerate(self.stages):
            x = stage(x, training and training.fork(index))
            maps.append(x)
        return Activations(self.norm(spatial_mean(x)), tuple(maps))
