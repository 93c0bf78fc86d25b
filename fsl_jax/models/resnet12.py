"""ResNet-12 (Oreshkin et al. 2018), the few-shot literature's backbone, with optional DropBlock."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fsl_jax import ops
from fsl_jax.activations import Activations
from fsl_jax.models.layers import ConvNorm, LayeredBackbone, Training, run_blocks, spatial_mean

SLOPE = 0.1


def drop_block(key: PRNGKeyArray, x: Float[Array, "b h w c"], rate: Array | float, size: int) -> Array:
    """Zero squares of side `size` in each channel, about `rate` of all values, and rescale the rest."""
    batch, height, width, channels = x.shape
    size = min(size, height, width)
    rows, columns = height - size + 1, width - size + 1
    chance = rate * height * width / (size * size * rows * columns)
    corners = jax.random.bernoulli(key, chance, (batch, rows, columns, channels))
    padding = ((0, 0), (size - 1, size - 1), (size - 1, size - 1), (0, 0))
    kept = ~jax.lax.reduce_window(corners, np.False_, jax.lax.max, (1, size, size, 1), (1, 1, 1, 1), padding)
    return x * (kept / jnp.maximum(kept.mean(), 1e-6)).astype(x.dtype)


class Block(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, *, pool: bool, round_up: bool, drop_rate: float, drop_size: int, rngs: nnx.Rngs
    ) -> None:
        self.layers = nnx.List(ConvNorm(width, outputs, 3, rngs=rngs) for width in (inputs, outputs, outputs))
        self.shortcut = ConvNorm(inputs, outputs, 1, rngs=rngs)
        self.pool, self.round_up, self.drop_rate, self.drop_size = pool, round_up, drop_rate, drop_size

    def __call__(self, x: Array, training: Training | None) -> Array:
        branch = x
        for layer in self.layers[:-1]:
            branch = layer.rectified(branch, training, SLOPE)
        if self.pool:
            branch, branch_affine = self.layers[-1].unapplied(branch, training)
            shortcut, shortcut_affine = self.shortcut.unapplied(x, training)
            x = ops.pool_scaled_sum((branch, shortcut), (branch_affine, shortcut_affine), self.round_up)
        else:
            x = self.layers[-1](branch, training) + self.shortcut(x, training)
        x = jax.nn.leaky_relu(x, SLOPE)
        if training is None or self.drop_rate == 0:
            return x
        ramp = training.progress if self.drop_size > 1 else 1.0
        return drop_block(training.key, x, self.drop_rate * ramp, self.drop_size)


class ResNet12(LayeredBackbone):
    """With `pool_last`, all four blocks pool and round down (5×5 at 84 px); without, three round up (11×11).

    `drop_rate` is dropout after the first two blocks and DropBlock, ramped up over training, after the others.
    """

    def __init__(
        self,
        *,
        widths: Sequence[int] = (64, 128, 256, 512),
        pool_last: bool = False,
        drop_rate: float = 0.0,
        drop_size: int = 5,
        rngs: nnx.Rngs,
    ) -> None:
        self.blocks = nnx.List(
            Block(
                inputs,
                outputs,
                pool=pool_last or index < len(widths) - 1,
                round_up=not pool_last,
                drop_rate=drop_rate,
                drop_size=1 if index < 2 else drop_size,
                rngs=rngs,
            )
            for index, (inputs, outputs) in enumerate(pairwise((3, *widths)))
        )
        self.width = widths[-1]
        self.smallest_input = 2 ** len(widths) if pool_last else 1

    def activations(self, x: Array, training: Training | None) -> Activations:
        maps = run_blocks(self.blocks, x, training)
        return Activations(spatial_mean(maps[-1]), maps)
