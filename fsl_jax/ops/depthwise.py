"""Depthwise convolution for the CPU: a fused sum of shifted maps, with its kernel gradient in the Fourier basis."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@jax.custom_vjp
def shifted_depthwise(x: Float[Array, "b h w c"], kernel: Float[Array, "k k c"]) -> Float[Array, "b h w c"]:
    _, height, width, _ = x.shape
    centre = kernel.shape[0] // 2
    # On a small map the outer taps meet only padding.
    down, across = min(centre, height - 1), min(centre, width - 1)
    padded = jnp.pad(x, ((0, 0), (down, down), (across, across), (0, 0)))
    taps = kernel[centre - down :, centre - across :]
    terms = [
        jax.lax.slice(padded, (0, row, column, 0), (len(x), row + height, column + width, x.shape[-1]))
        * taps[row, column]
        for row in range(2 * down + 1)
        for column in range(2 * across + 1)
    ]
    return sum(terms[1:], terms[0])


def _fourier_factors(length: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Real matrices with `lags @ ((left @ x) * (right @ g)) == [sum_t x[t + lag] g[t] for each lag]`.

    This is the correlation theorem, with each complex product written as three real ones. Half-integer frequencies
    pair up exactly, so half of them suffice.
    """
    count = (length + taps // 2 + 1) // 2
    frequencies = np.pi * (np.arange(count) + 0.5) / count
    phases = np.outer(frequencies, np.arange(length))
    lag_phases = np.outer(np.arange(taps) - taps // 2, frequencies)
    cos, sin, lag_cos, lag_sin = np.cos(phases), np.sin(phases), np.cos(lag_phases), np.sin(lag_phases)
    left = np.concatenate([cos, sin, cos + sin])
    right = np.concatenate([cos, sin, cos - sin])
    lags = np.concatenate([lag_cos - lag_sin, lag_cos + lag_sin, lag_sin], 1) / count
    return left, right, lags


def _along_both_sides(rows: np.ndarray, columns: np.ndarray, x: Float[Array, "h w ..."]) -> Array:
    x = jnp.tensordot(rows.astype(x.dtype), x, 1)
    # A batched product leaves the axes in place, where `tensordot` would need two transposes.
    return jnp.einsum("hvw,hw...->hv...", jnp.broadcast_to(columns.astype(x.dtype), (len(x), *columns.shape)), x)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return shifted_depthwise(x, kernel), (x, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    left, right, lags = zip(*(_fourier_factors(length, len(kernel)) for length in x.shape[1:3]), strict=True)
    spectrum = _along_both_sides(left[0], left[1], x.transpose(1, 2, 0, 3))
    spectrum *= _along_both_sides(right[0], right[1], gradient.transpose(1, 2, 0, 3))
    return shifted_depthwise(gradient, kernel[::-1, ::-1]), _along_both_sides(lags[0], lags[1], spectrum.sum(2))


shifted_depthwise.defvjp(_forward, _backward)
