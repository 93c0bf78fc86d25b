"""Losses over one episode. `jax.vmap` batches them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fsl_jax.errors import look_up
from fsl_jax.shapes import checked
from fsl_jax.vectors import cosines, squared_distances

SIMILARITIES: dict[str, Callable[[Array, Array], Array]] = {
    # The bare root has no gradient at zero.
    "euclidean": lambda queries, prototypes: -jnp.sqrt(squared_distances(queries, prototypes) + 1e-12),
    "squared": lambda queries, prototypes: -squared_distances(queries, prototypes),
    "cosine": cosines,
}


@checked
def prototype_logits(
    support: Float[Array, "way shot d"], queries: Float[Array, "q d"], distance: str = "euclidean"
) -> Float[Array, "q way"]:
    """Dual-model paper, Eqs. 4 and 5. Their softmax cross-entropy is its Eq. 6."""
    return look_up(SIMILARITIES, distance, "distance")(queries, support.mean(1))


@checked
def episodic_info_nce(
    support: Float[Array, "s d"], queries: Float[Array, "q d"], positive: Bool[Array, "q s"], scale: float = 7.0
) -> Float[Array, " q"]:
    """Mask Mixup paper, Eqs. 1 and 4, for each query. The sum over its positives is inside the logarithm."""
    scores = scale * cosines(queries, support)
    return jax.nn.logsumexp(scores, 1) - jax.nn.logsumexp(scores, 1, where=positive)
