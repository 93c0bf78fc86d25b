"""Layers with float32 parameters and statistics that compute in their input's dtype."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fsl_jax import ops
from fsl_jax.activations import Activations


class Training(NamedTuple):
    """What a training pass needs beyond its input. An evaluation pass gets None in its place."""

    key: PRNGKeyArray
    progress: Array | float = 1.0
    remat: bool = False

    def fork(self, index: int | Array) -> "Training":
        """The same pass with independent randomness, for one of its parts."""
        return self._replace(key=jax.random.fold_in(self.key, index))


class Backbone(nnx.Module):
    """Maps normalised images to a map of `width` channels, and that map to float32 features."""

    width: int
    smallest_input: int = 1
    # For embedding: as many as keep a layer's activations in a CPU's cache.
    cpu_batch_pixels: int = 2**18

    def feature_count(self, image_size: int) -> int:
        return self.width

    def feature_map(self, x: Float[Array, "b h w 3"], training: Training | None) -> Float[Array, "b h2 w2 width"]:
        raise NotImplementedError

    def __call__(self, x: Float[Array, "b h w 3"], training: Training | None = None) -> Float[Array, "b features"]:
        return spatial_mean(self.feature_map(x, training))

    def activations(self, x: Float[Array, "b h w 3"], training: Training | None) -> Activations:
        # From a copy, so that a training pass updates batch statistics once.
        last_map = nnx.clone(self).feature_map(x, training)
        return Activations(self(x, training), (last_map,))


class LayeredBackbone(Backbone):
    """A backbone that also gives its earlier layers or tokens. It is written as `activations` alone."""

    def activations(self, x: Float[Array, "b h w 3"], training: Training | None) -> Activations:
        raise NotImplementedError

    def feature_map(self, x: Array, training: Training | None) -> Array:
        return self.activations(x, training).maps[-1]

    def __call__(self, x: Array, training: Training | None = None) -> Array:
        return self.activations(x, training).pooled


def spatial_mean(x: Float[Array, "b h w c"]) -> Float[Array, "b c"]:
    return x.mean((1, 2), dtype=jnp.float32)


def run_blocks(blocks: Iterable[Callable], x: Array, training: Training | None) -> tuple[Array, ...]:
    """Each block's output, from a key of its own. With `remat`, only their inputs are kept for the backward pass."""
    outputs = [x]
    for index, block in enumerate(blocks):
        outputs.append(_run_block(block, outputs[-1], training and training.fork(index)))
    return tuple(outputs[1:]) or (x,)


def _run_block(block: Callable, x: Array, training: Training | None) -> Array:
    if training is not None and training.remat:
        return nnx.remat(lambda block, x: block(x, training))(block, x)
    return block(x, training)


def normal(rngs: nnx.Rngs, shape: tuple[int, ...], std: float) -> nnx.Param:
    # On the host, because XLA would compile a program for every distinct shape.
    def draw(words: Array) -> np.ndarray:
        return np.random.default_rng(np.asarray(words)).standard_normal(shape, np.float32) * np.float32(std)

    words = jax.random.key_data(rngs.params())
    if isinstance(words, jax.core.Tracer):  # Under `jit` or `vmap`, a seed still gives the same weights.
        like = jax.ShapeDtypeStruct(shape, np.float32)
        return nnx.Param(jax.pure_callback(draw, like, words, vmap_method="sequential"))
    return nnx.Param(jax.device_put(draw(words)))


def constant(shape: int | tuple[int, ...], value: float) -> Array:
    return jax.device_put(np.full(shape, value, np.float32))


class Conv(nnx.Module):
    """`std` defaults to He's fan-out rule."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        stride: int = 1,
        padding: int = 0,
        bias: bool = False,
        std: float | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        self.stride, self.padding = stride, padding
        self.kernel = normal(rngs, (size, size, inputs, outputs), std or math.sqrt(2 / (size * size * outputs)))
        self.bias = nnx.Param(constant(outputs, 0)) if bias else None

    def __call__(self, x: Array) -> Array:
        x = ops.conv(x, ops.whole_weights(self.kernel[...].astype(x.dtype)), self.stride, self.padding)
        return x if self.bias is None else x + self.bias[...].astype(x.dtype)


class Dense(nnx.Module):
    """`std` defaults to that of PyTorch's linear layers, for which the self-supervised recipes were tuned."""

    def __init__(
        self, inputs: int, outputs: int, *, bias: bool = True, std: float | None = None, rngs: nnx.Rngs
    ) -> None:
        self.kernel = normal(rngs, (inputs, outputs), std or (3 * inputs) ** -0.5)
        self.bias = nnx.Param(constant(outputs, 0)) if bias else None

    def __call__(self, x: Array, *, wide: bool = False) -> Array:
        """A `wide` layer takes one row for each image, and may leave its outputs split among the devices by columns."""
        kernel = self.kernel[...].astype(x.dtype)
        x = ops.wide_dense(x, kernel) if wide else ops.dense(x, ops.whole_weights(kernel))
        return x if self.bias is None else x + self.bias[...].astype(x.dtype)


class BatchNorm(nnx.Module):
    """Statistics are taken over the global batch, so they span devices."""

    momentum = 0.9

    def __init__(self, width: int, *, affine: bool = True) -> None:
        self.scale = nnx.Param(constant(width, 1)) if affine else None
        self.bias = nnx.Param(constant(width, 0)) if affine else None
        self.mean = nnx.BatchStat(constant(width, 0))
        self.variance = nnx.BatchStat(constant(width, 1))

    def __call__(self, x: Array, training: Training | None) -> Array:
        gain, offset = self.affine(training and ops.moments(x))
        return (x.astype(jnp.float32) * gain + offset).astype(x.dtype)

    def affine(self, batch_moments: tuple[Array, Array] | None) -> tuple[Array, Array]:
        """The norm as one multiply-add a value, whose gradient needs the fewest passes over the map."""
        mean, variance = self.mean[...], self.variance[...]
        if batch_moments is not None:
            mean, mean_square = batch_moments
            variance = jnp.maximum(mean_square - mean * mean, 0)
            self.mean[...] += (1 - self.momentum) * (mean - self.mean[...])
            self.variance[...] += (1 - self.momentum) * (variance - self.variance[...])
        gain = jax.lax.rsqrt(variance + 1e-5) * (1 if self.scale is None else self.scale[...])
        return gain, (0 if self.bias is None else self.bias[...]) - mean * gain


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = 1e-6) -> None:
        self.epsilon = epsilon
        self.scale = nnx.Param(constant(width, 1))
        self.bias = nnx.Param(constant(width, 0))

    def __call__(self, x: Array) -> Array:
        return ops.layer_norm(x, self.scale[...], self.bias[...], self.epsilon)


class ConvNorm(nnx.Module):
    def __init__(self, inputs: int, outputs: int, size: int, *, stride: int = 1, rngs: nnx.Rngs) -> None:
        self.conv = Conv(inputs, outputs, size, stride=stride, padding=size // 2, rngs=rngs)
        self.norm = BatchNorm(outputs)

    def __call__(self, x: Array, training: Training | None) -> Array:
        return self.norm(self.conv(x), training)

    def rectified(self, x: Array, training: Training | None, slope: float = 0.0) -> Array:
        """Followed by a ReLU, or with a `slope` a leaky one."""
        convolved, affine = self.unapplied(x, training)
        return ops.scale_and_rectify(convolved, *affine, slope)

    def unapplied(self, x: Array, training: Training | None) -> tuple[Array, tuple[Array, Array]]:
        """The convolution, with the gain and offset that the norm would apply to it."""
        convolved = self.conv(x)
        return convolved, self.norm.affine(training and ops.moments(convolved))


def drop_path(branch: Array, rate: float, training: Training | None) -> Array:
    """Stochastic depth: drop a residual branch for whole images."""
    if training is None or rate == 0:
        return branch
    kept = jax.random.bernoulli(training.key, 1 - rate, (len(branch),) + (1,) * (branch.ndim - 1))
    return branch * (kept / (1 - rate)).astype(branch.dtype)
