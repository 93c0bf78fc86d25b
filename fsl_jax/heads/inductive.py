"""Heads whose answer for a query depends on the support set alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from fsl_jax.heads.base import head
from fsl_jax.shapes import checked
from fsl_jax.vectors import inverse_lengths, matmul, unit

Support = Float[Array, "s d"]
Targets = Float[Array, "s way"]
Queries = Float[Array, "q d"]
Logits = Float[Array, "q way"]


def class_means(features: Support, weights: Targets) -> Float[Array, "way d"]:
    return matmul((weights / weights.sum(0)).T, features)


def nearness(queries: Queries, centres: Float[Array, "way d"]) -> Logits:
    """Minus the squared distances, up to a term for each query, which no softmax over classes can see."""
    middle = centres.mean(0)
    offsets = centres - middle
    return 2 * matmul(queries, offsets.T) - (offsets * (centres + middle)).sum(1)


@head(needs_only_products=True)
@checked
def prototype(support: Support, targets: Targets, queries: Queries) -> Logits:
    """The nearest class mean, by Euclidean distance (Snell et al. 2017)."""
    return nearness(queries, class_means(support, targets))


@head(needs_only_products=True)
@checked
def cosine(support: Support, targets: Targets, queries: Queries) -> Logits:
    """The nearest class mean, by angle."""
    return matmul(queries, unit(class_means(support, targets)).T) * inverse_lengths(queries)


@head(needs_centre=True, needs_only_products=True)
@checked
def simpleshot(
    support: Support, targets: Targets, queries: Queries, centre: Float[Array, " d"] | None = None
) -> Logits:
    """`cosine` after centring (Wang et al. 2019): on the training classes' mean, or without one the supports'."""
    centre = support.mean(0) if centre is None else centre
    return cosine(support - centre, targets, queries - centre)


@head(needs_only_products=True)
@checked
def matching(support: Support, targets: Targets, queries: Queries) -> Logits:
    """Attention over the support images (Vinyals et al. 2016), without the learnt context LSTMs."""
    return jnp.log(matmul(jax.nn.softmax(matmul(queries, unit(support).T)), targets) + 1e-12)


@head()
@checked
def ridge(support: Support, targets: Targets, queries: Queries, penalty: float = 1.0) -> Logits:
    """Ridge regression from unit features to the labels (Bertinetto et al. 2019)."""
    support = unit(support)
    coefficients = jnp.linalg.solve(matmul(support, support.T) + penalty * jnp.eye(len(support)), targets)
    return matmul(unit(queries), matmul(support.T, coefficients))


def tuned(centres: Array, loss: Callable[[Array], Array], steps: int, learning_rate: float) -> Array:
    """Class centres after some steps of Adam."""
    optimizer = optax.adam(learning_rate)

    def step(_: int, state: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        updates, moments = optimizer.update(jax.grad(loss)(state[0]), state[1])
        return state[0] + updates, moments

    return jax.lax.fori_loop(0, steps, step, (centres, optimizer.init(centres)))[0]


@head()
@checked
def logistic(
    support: Support,
    targets: Targets,
    queries: Queries,
    steps: int = 50,
    learning_rate: float = 1e-3,
    scale: float = 10.0,
) -> Logits:
    """A cosine classifier that starts at the class means and is fine-tuned on the supports (Dhillon et al. 2020)."""
    support = unit(support)

    def loss(centres: Array) -> Array:
        return optax.softmax_cross_entropy(scale * matmul(support, unit(centres).T), targets).mean()

    return scale * matmul(unit(queries), unit(tuned(class_means(support, targets), loss, steps, learning_rate)).T)
