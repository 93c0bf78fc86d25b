"""Vision transformers, at any input size. The defaults are DINOv2-S's (Oquab et al. 2023)."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from fsl_jax import ops
from fsl_jax.activations import Activations, pooled_with_patch_mean
from fsl_jax.errors import look_up
from fsl_jax.models.layers import Conv, Dense, LayeredBackbone, LayerNorm, Training, constant, normal, run_blocks
from fsl_jax.models.mlp import Mlp

POOLINGS = {
    "token": "the class token",
    "tokens": "the mean of the class token and the registers, as in a distilled DeiT",
    "mean": "the norm of the patches' mean",
    "attention": "a learnt query's reading of the patches, with no class token, as in SigLIP",
}


def _cubic(gap: np.ndarray, a: float) -> np.ndarray:
    outer = a * (((gap - 5) * gap + 8) * gap - 4) * (gap < 2)
    return np.where(gap <= 1, ((a + 2) * gap - (a + 3)) * gap**2 + 1, outer)


def _position_resampler(stored: int, wanted: int, antialias: bool) -> np.ndarray:
    """PyTorch's two bicubic interpolations as a matrix. They differ in their kernel, its width and the edges."""
    centres = (np.arange(wanted)[:, None] + 0.5) * stored / wanted - 0.5
    if antialias:
        weights = _cubic(np.abs(np.arange(stored) - centres) / max(1, stored / wanted), -0.5)
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    taps = np.arange(-2, stored + 2)
    return (_cubic(np.abs(taps - centres), -0.75) @ np.eye(stored)[taps.clip(0, stored - 1)]).astype(np.float32)


class Attending(nnx.Module):
    def __init__(self, width: int, heads: int, *, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.query, self.key, self.value, self.output = (Dense(width, width, std=0.02, rngs=rngs) for _ in range(4))

    def attend(self, asking: Array, read: Array) -> Array:
        parts = self.query(asking), self.key(read), self.value(read)
        mixed = ops.attend(*(part.reshape(*part.shape[:2], self.heads, -1) for part in parts))
        return self.output(mixed.reshape(asking.shape))


class Block(Attending):
    def __init__(self, width: int, heads: int, mlp: partial, epsilon: float, scaled: bool, *, rngs: nnx.Rngs) -> None:
        super().__init__(width, heads, rngs=rngs)
        self.norm1, self.norm2, self.mlp = LayerNorm(width, epsilon), LayerNorm(width, epsilon), mlp()
        self.gamma1, self.gamma2 = (nnx.Param(constant(width, 1)) if scaled else None for _ in range(2))

    def __call__(self, x: Array, training: Training | None) -> Array:
        def scaled(branch: Array, gamma: nnx.Param | None) -> Array:
            return branch if gamma is None else branch * gamma[...].astype(x.dtype)

        normed = self.norm1(x)
        x += scaled(self.attend(normed, normed), self.gamma1)
        return x + scaled(self.mlp(self.norm2(x)), self.gamma2)


class AttentionPool(Attending):
    def __init__(self, width: int, heads: int, mlp: partial, epsilon: float, *, rngs: nnx.Rngs) -> None:
        super().__init__(width, heads, rngs=rngs)
        self.probe, self.norm, self.mlp = normal(rngs, (1, 1, width), 0.02), LayerNorm(width, epsilon), mlp()

    def __call__(self, patches: Array) -> Array:
        x = self.attend(jnp.broadcast_to(self.probe[...], patches[:, :1].shape), patches)[:, 0]
        return x + self.mlp(self.norm(x))


class ViT(LayeredBackbone):
    """The features are one of the `POOLINGS`, through a `projection` if there is one.

    With `patch_mean` they are the class token and the patches' mean. `grid` is the side of the stored
    position table, in patches, and `antialias` how it is resized. `registers` are further tokens without a position.
    With `first_norm`, as in CLIP, a norm precedes the blocks and stands in for the stem's bias.
    """

    cpu_batch_pixels = 2**16

    def __init__(
        self,
        *,
        width: int = 384,
        depth: int = 12,
        heads: int = 6,
        patch: int = 14,
        grid: int = 37,
        patch_mean: bool = False,
        hidden: int = 0,
        activation: str = "gelu",
        epsilon: float = 1e-6,
        layer_scale: bool = True,
        registers: int = 0,
        antialias: bool = False,
        first_norm: bool = False,
        pooling: str = "token",
        projection: int = 0,
        rngs: nnx.Rngs,
    ) -> None:
        look_up(POOLINGS, pooling, "pooling")
        self.width, self.smallest_input, self.grid, self.patch_mean = width, patch, grid, patch_mean
        self.antialias, self.pooling = antialias, pooling
        has_token, mlp = pooling != "attention", partial(Mlp, width, hidden, activation, rngs=rngs)
        self.stem = Conv(3, width, patch, stride=patch, bias=not first_norm, std=0.02, rngs=rngs)
        self.class_token = normal(rngs, (1, 1, width), 0.02) if has_token else None
        self.positions = normal(rngs, (1, has_token + grid * grid, width), 0.02)
        self.blocks = nnx.List(Block(width, heads, mlp, epsilon, layer_scale, rngs=rngs) for _ in range(depth))
        self.norm = LayerNorm(width, epsilon)
        self.registers = normal(rngs, (1, registers, width), 0.02) if registers else None
        self.first_norm = LayerNorm(width, epsilon) if first_norm else None
        self.pool = None if has_token else AttentionPool(width, heads, mlp, epsilon, rngs=rngs)
        self.projection = Dense(width, projection, bias=False, rngs=rngs) if projection else None

    def feature_count(self, image_size: int) -> int:
        own = self.width if self.projection is None else self.projection.kernel.shape[1]
        return 2 * self.width if self.patch_mean and self.pool is None else own

    def _placed(self, patches: Float[Array, "b rows columns width"]) -> Float[Array, "b tokens width"]:
        """The class token, the registers and the patches, with their positions added."""
        batch, rows, columns, _ = patches.shape
        table, times = self.positions[0, -(self.grid**2) :], partial(jnp.matmul, precision="highest")
        down, across = (_position_resampler(self.grid, side, self.antialias) for side in (rows, columns))
        table = times(down, table.reshape(self.grid, -1)).reshape(rows, self.grid, -1)
        patches += times(np.tile(across, (rows, 1, 1)), table).astype(patches.dtype)
        unplaced = [] if self.class_token is None else [self.class_token[...] + self.positions[:, :1]]
        unplaced += [] if self.registers is None else [self.registers[...]]
        first = (jnp.broadcast_to(part, (batch, *part.shape[1:])).astype(patches.dtype) for part in unplaced)
        tokens = jnp.concatenate([*first, patches.reshape(batch, -1, self.width)], 1)
        return tokens if self.first_norm is None else self.first_norm(tokens)

    def activations(self, x: Array, training: Training | None) -> Activations:
        patches = self.stem(x)
        *earlier, raw = run_blocks(self.blocks, self._placed(patches), training)
        last, unplaced = self.norm(raw.astype(jnp.float32)), raw.shape[1] - patches.shape[1] * patches.shape[2]
        maps = tuple(tokens[:, unplaced:].reshape(patches.shape) for tokens in (*earlier, last))
        if self.pool is not None:
            pooled = self.pool(last)
        elif self.pooling == "mean":
            pooled = self.norm(raw[:, unplaced:].mean(1, dtype=jnp.float32))
        else:
            pooled = last[:, :unplaced].mean(1) if self.pooling == "tokens" else last[:, 0]
        pooled = pooled if self.projection is None else self.projection(pooled)
        found = Activations(pooled, maps, last[:, :unplaced] if unplaced else None)
        return found._replace(pooled=pooled_with_patch_mean(found)) if self.patch_mean else found
