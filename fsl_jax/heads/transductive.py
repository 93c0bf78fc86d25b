"""Heads that refine the class centres with the unlabelled queries. All work on features of unit length."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from fsl_jax.heads.base import head
from fsl_jax.heads.inductive import Logits, Queries, Support, Targets, class_means, nearness, tuned
from fsl_jax.shapes import checked
from fsl_jax.vectors import matmul, unit


@head(transductive=True)
@checked
def soft_k_means(support: Support, targets: Targets, queries: Queries, steps: int = 10, scale: float = 10.0) -> Logits:
    """Each query pulls on the class means by its soft assignment (Ren et al. 2018)."""
    support, queries = unit(support), unit(queries)
    features = jnp.concatenate([support, queries])

    def step(_: int, centres: Array) -> Array:
        return class_means(features, jnp.concatenate([targets, jax.nn.softmax(scale * nearness(queries, centres))]))

    return scale * nearness(queries, jax.lax.fori_loop(0, steps, step, class_means(support, targets)))


def _rectified_centres(support: Support, targets: Targets, queries: Queries) -> Float[Array, "way d"]:
    """Weighted means of the supports and of the queries nearest each class, once both sets have the same mean."""
    directions, shift = unit(class_means(support, targets)).T, support.mean(0) - queries.mean(0)
    # The shifted queries are never formed: with unit queries, one product gives their cosines and their lengths.
    products = matmul(queries, jnp.column_stack([directions, shift]))
    squared_lengths = jnp.maximum(1 + 2 * products[:, -1:] + (shift * shift).sum(), 1e-12)
    similarity = (products[:, :-1] + matmul(shift, directions)) * jax.lax.rsqrt(squared_lengths)
    support_weights = targets * jnp.exp(matmul(support, directions))
    query_weights = jax.nn.one_hot(similarity.argmax(1), targets.shape[1]) * jnp.exp(similarity)
    total = (
        matmul(support_weights.T, support) + matmul(query_weights.T, queries) + query_weights.sum(0)[:, None] * shift
    )
    return total / (support_weights.sum(0) + query_weights.sum(0))[:, None]


@head(transductive=True)
@checked
def bd_cspn(support: Support, targets: Targets, queries: Queries) -> Logits:
    """Prototype rectification (Liu et al. 2020)."""
    support, queries = unit(support), unit(queries)
    return matmul(queries, unit(_rectified_centres(support, targets, queries)).T)


@head(transductive=True)
@checked
def laplacian_shot(
    support: Support, targets: Targets, queries: Queries, steps: int = 20, neighbours: int = 2, weight: float = 0.7
) -> Logits:
    """Nearest rectified centre, with each query drawn towards its neighbours' labels (Ziko et al. 2020)."""
    support, queries = unit(support), unit(queries)
    alone = nearness(queries, _rectified_centres(support, targets, queries))
    similarity = matmul(queries, queries.T) - 3 * jnp.eye(len(queries))
    affinity = jnp.zeros_like(similarity)
    for _ in range(neighbours):
        affinity += jax.nn.one_hot((similarity - 3 * affinity).argmax(1), len(queries))
    return jax.lax.fori_loop(
        0, steps, lambda _, logits: alone + weight * matmul(affinity, jax.nn.softmax(logits)), alone
    )


@head(transductive=True)
@checked
def tim(
    support: Support,
    targets: Targets,
    queries: Queries,
    steps: int = 50,
    learning_rate: float = 1e-3,
    scale: float = 10.0,
    confidence_weight: float = 0.1,
) -> Logits:
    """Maximises the mutual information between queries and their predictions (Boudiaf et al. 2020)."""
    features = unit(jnp.concatenate([support, queries]))

    def logits(centres: Array) -> list[Array]:
        return jnp.split(scale * matmul(features, unit(centres).T), [len(support)])

    def loss(centres: Array) -> Array:
        of_support, of_queries = logits(centres)
        beliefs = jax.nn.softmax(of_queries)
        doubt, shares = optax.softmax_cross_entropy(of_queries, beliefs).mean(), beliefs.mean(0)
        fit = optax.softmax_cross_entropy(of_support, targets).mean()
        return fit + confidence_weight * doubt + (shares * jnp.log(shares + 1e-12)).sum()

    return logits(tuned(class_means(features[: len(support)], targets), loss, steps, learning_rate))[1]
