"""Depthwise convolution for the CPU. It and both its gradients are fused sums of shifted maps."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsl_jax.ops.backend import unfused


def _padded(x: Float[Array, "b h w c"], size: int) -> tuple[Array, int, int]:
    """`x` with its border, and the border's height and width. On a small map the outer taps meet only padding."""
    down, across = (min(size // 2, length - 1) for length in x.shape[1:3])
    return unfused(jnp.pad(x, ((0, 0), (down, down), (across, across), (0, 0)))), down, across


@jax.custom_vjp
def shifted_depthwise(x: Float[Array, "b h w c"], kernel: Float[Array, "k k c"]) -> Float[Array, "b h w c"]:
    batch, height, width, channels = x.shape
    padded, down, across = _padded(x, len(kernel))
    taps = kernel[len(kernel) // 2 - down :, len(kernel) // 2 - across :]
    terms = [
        lax.slice(padded, (0, row, column, 0), (batch, row + height, column + width, channels)) * taps[row, column]
        for row in range(2 * down + 1)
        for column in range(2 * across + 1)
    ]
    return unfused(sum(terms[1:], terms[0]))


def _kernel_gradient(x: Float[Array, "b h w c"], gradient: Float[Array, "b h w c"], size: int) -> Array:
    """Each pixel's window times that pixel's gradient, summed a row of pixels at a time."""
    padded, down, across = _padded(x, size)

    def add_row(row: Array, total: Array) -> Array:
        band = unfused(lax.dynamic_slice_in_dim(padded, row, 2 * down + 1, 1))
        weights = unfused(lax.dynamic_slice_in_dim(gradient, row, 1, 1))
        for column in range(x.shape[2]):
            total += band[:, :, column : column + 2 * across + 1] * weights[:, :, column : column + 1]
        return total

    total = jnp.zeros((len(x), 2 * down + 1, 2 * across + 1, x.shape[-1]), jnp.float32)
    total = lax.fori_loop(0, x.shape[1], add_row, total).sum(0).astype(x.dtype)
    return jnp.pad(total, [(size // 2 - border,) * 2 for border in (down, across)] + [(0, 0)])


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return shifted_depthwise(x, kernel), (x, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return shifted_depthwise(gradient, kernel[::-1, ::-1]), _kernel_gradient(x, gradient, len(kernel))


shifted_depthwise.defvjp(_forward, _backward)
