"""Heads whose answer for a query depends on the support set alone."""

from jaxtyping import Array, Float

from fsl_jax.vectors import cosines, matmul, squared_distances

Support, Targets = Float[Array, "s d"], Float[Array, "s way"]
Queries, Logits = Float[Array, "q d"], Float[Array, "q way"]


def class_means(features: Support, weights: Targets) -> Float[Array, "way d"]:
    return matmul(weights.T, features) / weights.sum(0)[:, None]


def prototype(support: Support, targets: Targets, queries: Queries) -> Logits:
    """The nearest class mean, by Euclidean distance (Snell et al. 2017)."""
    return -squared_distances(queries, class_means(support, targets))


def cosine(support: Support, targets: Targets, queries: Queries) -> Logits:
    """The nearest class mean, by angle."""
    return cosines(queries, class_means(support, targets))
