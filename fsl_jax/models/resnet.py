"""The ImageNet ResNets (He et al. 2016), with a bottleneck's stride on its 3×3 convolution."""

from collections.abc import Sequence
from itertools import accumulate, chain

import jax
from flax import nnx
from jaxtyping import Array

from fsl_jax import ops
from fsl_jax.activations import Activations
from fsl_jax.models.layers import ConvNorm, LayeredBackbone, Training, run_blocks, spatial_mean


class Block(nnx.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool, *, rngs: nnx.Rngs) -> None:
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        else:
            shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        self.layers = nnx.List(ConvNorm(*shape[:3], stride=shape[3], rngs=rngs) for shape in shapes)
        reshapes = stride > 1 or inputs != self.outputs
        self.shortcut = ConvNorm(inputs, self.outputs, 1, stride=stride, rngs=rngs) if reshapes else None

    def __call__(self, x: Array, training: Training | None) -> Array:
        branch = x
        for layer in self.layers[:-1]:
            branch = layer.rectified(branch, training)
        branch = self.layers[-1](branch, training)
        return jax.nn.relu(branch + (x if self.shortcut is None else self.shortcut(x, training)))


class ResNet(LayeredBackbone):
    """`small_stem` swaps the 7×7 stem and its pool for one 3×3 convolution, as is usual at 32 px."""

    def __init__(
        self,
        *,
        depths: Sequence[int] = (2, 2, 2, 2),
        widths: Sequence[int] = (64, 128, 256, 512),
        bottleneck: bool = False,
        small_stem: bool = False,
        stem_width: int = 0,
        rngs: nnx.Rngs,
    ) -> None:
        self.small_stem = small_stem
        if not small_stem:  # Its maps are small, and it takes more of them to repay transforming the kernels.
            self.cpu_batch_pixels = 2**19
        self.width = stem_width or widths[0]
        self.stem = ConvNorm(3, self.width, 3 if small_stem else 7, stride=1 if small_stem else 2, rngs=rngs)
        self.stages: nnx.List = nnx.List()
        for stage, (depth, width) in enumerate(zip(depths, widths, strict=True)):
            blocks = []
            for index in range(depth):
                blocks.append(Block(self.width, width, 2 if stage > 0 and index == 0 else 1, bottleneck, rngs=rngs))
                self.width = blocks[-1].outputs
            self.stages.append(nnx.List(blocks))

    def activations(self, x: Array, training: Training | None) -> Activations:
        x = self.stem(x, training)
        x = jax.nn.relu(x if self.small_stem else ops.stem_max_pool(x))
        outputs = run_blocks(chain.from_iterable(self.stages), x, training)
        stage_ends = accumulate(map(len, self.stages))
        return Activations(spatial_mean(outputs[-1]), tuple(outputs[end - 1] for end in stage_ends))
