"""The losses of Barlow Twins, BYOL and SimSiam."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsl_jax.shapes import checked
from fsl_jax.vectors import matmul, unit


def _standardise(z: Array) -> Array:
    centred = z - z.mean(0)
    return centred * jax.lax.rsqrt((centred * centred).mean(0) + 1e-5)


@checked
def barlow_twins(
    first: Float[Array, "b d"], second: Float[Array, "b d"], redundancy_weight: float = 0.0051
) -> Float[Array, ""]:
    """Dual-model paper, Eqs. 2 and 3, with each dimension centred over the batch."""
    first, second = _standardise(first), _standardise(second)
    batch, width = first.shape
    diagonal = (first * second).mean(0)
    if width > batch:
        # The same sum of squared correlations, from two B × B matrices in place of one D × D.
        squares = (matmul(first, first.T) * matmul(second, second.T)).sum() / batch**2
    else:
        squares = jnp.square(matmul(first.T, second) / batch).sum()
    return jnp.square(1 - diagonal).sum() + redundancy_weight * (squares - jnp.square(diagonal).sum())


@checked
def simsiam(predictions: Float[Array, "b 2 d"], targets: Float[Array, "b 2 d"]) -> Float[Array, ""]:
    """Minus the mean cosine between each view's prediction and the other view's target, which gets no gradient."""
    return -(unit(predictions) * unit(jax.lax.stop_gradient(targets[:, ::-1]))).sum(-1).mean()


@checked
def byol(predictions: Float[Array, "b 2 d"], targets: Float[Array, "b 2 d"]) -> Float[Array, ""]:
    """2 - 2 cos between each view's prediction and the other view's target, summed over the two views."""
    return 4 + 4 * simsiam(predictions, targets)
