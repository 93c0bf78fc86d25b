"""The vision transformer of DINOv2 (Oquab et al. 2023), at any input size."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from fsl_jax import ops
from fsl_jax.activations import Activations, pooled_with_patch_mean
from fsl_jax.models.layers import Conv, Dense, LayeredBackbone, LayerNorm, Mlp, Training, constant, normal, run_blocks


def _position_resampler(stored: int, wanted: int) -> np.ndarray:
    """PyTorch's bicubic interpolation as a matrix. Its kernel (a = -0.75) and edge rule are not `jax.image`'s."""
    centres = (np.arange(wanted) + 0.5) * stored / wanted - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    weights = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (((gap - 5) * gap + 8) * gap - 4))
    return np.einsum("wt,wts->ws", weights, np.eye(stored)[taps.clip(0, stored - 1)]).astype(np.float32)


class Block(nnx.Module):
    def __init__(self, width: int, heads: int, *, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.query, self.key, self.value, self.output = (Dense(width, width, std=0.02, rngs=rngs) for _ in range(4))
        self.mlp = Mlp(width, rngs=rngs)
        self.gamma1, self.gamma2 = nnx.Param(constant(width, 1)), nnx.Param(constant(width, 1))

    def __call__(self, x: Array, training: Training | None) -> Array:
        normed = self.norm1(x)
        parts = (layer(normed).reshape(*x.shape[:2], self.heads, -1) for layer in (self.query, self.key, self.value))
        x += self.output(ops.attend(*parts).reshape(x.shape)) * self.gamma1[...].astype(x.dtype)
        return x + self.mlp(self.norm2(x)) * self.gamma2[...].astype(x.dtype)


class ViT(LayeredBackbone):
    """The features are the class token, followed with `patch_mean` by the mean of the patch tokens.

    `grid` is the side of the stored position table, in patches.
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
        rngs: nnx.Rngs,
    ) -> None:
        self.width, self.smallest_input, self.grid, self.patch_mean = width, patch, grid, patch_mean
        self.stem = Conv(3, width, patch, stride=patch, bias=True, std=0.02, rngs=rngs)
        self.class_token = normal(rngs, (1, 1, width), 0.02)
        self.positions = normal(rngs, (1, 1 + grid * grid, width), 0.02)
        self.blocks = nnx.List(Block(width, heads, rngs=rngs) for _ in range(depth))
        self.norm = LayerNorm(width)

    def feature_count(self, image_size: int) -> int:
        return self.width * (1 + self.patch_mean)

    def _placed(self, patches: Float[Array, "b rows columns width"]) -> Float[Array, "b tokens width"]:
        """The class token and the patches, each with its position added."""
        batch, rows, columns, _ = patches.shape
        table = self.positions[0, 1:].reshape(self.grid, self.grid, -1)
        down, across = _position_resampler(self.grid, rows), _position_resampler(self.grid, columns)
        patches += jnp.einsum("ih,jw,hwc->ijc", down, across, table, precision="highest").astype(patches.dtype)
        first = jnp.broadcast_to(self.class_token[...] + self.positions[:, :1], (batch, 1, self.width))
        return jnp.concatenate([first.astype(patches.dtype), patches.reshape(batch, -1, self.width)], 1)

    def activations(self, x: Array, training: Training | None) -> Activations:
        patches = self.stem(x)
        *earlier, last = run_blocks(self.blocks, self._placed(patches), training)
        last = self.norm(last.astype(jnp.float32))
        maps = tuple(tokens[:, 1:].reshape(patches.shape) for tokens in (*earlier, last))
        found = Activations(last[:, 0], maps, last[:, :1])
        return found._replace(pooled=pooled_with_patch_mean(found)) if self.patch_mean else found
