"""Transductive heads built on optimal transport. They assume that every class has equally many queries."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsl_jax.heads.base import head
from fsl_jax.heads.inductive import Logits, Queries, Support, Targets, class_means, nearness
from fsl_jax.shapes import checked
from fsl_jax.vectors import matmul, unit


def sinkhorn(scores: Float[Array, "n m"], prices: Float[Array, " m"], rounds: int) -> tuple[Array, Array]:
    """Logits whose softmax rows fill the columns equally, and the column prices that bring that about."""
    kernel = jax.nn.softmax(scores + prices).T

    def balance(_: int, scaling: Array) -> Array:
        rows = (kernel * scaling[:, None]).sum(0)
        return (len(scores) / len(kernel)) / ((kernel / rows).sum(1) + 1e-20)

    prices += jnp.log(jax.lax.fori_loop(0, rounds, balance, jnp.ones_like(prices)))
    return scores + prices, prices


@head(transductive=True)
@checked
def pt_map(
    support: Support,
    targets: Targets,
    queries: Queries,
    steps: int = 10,
    rate: float = 0.2,
    scale: float = 10.0,
    power: float = 0.5,
    normalise: bool = True,
) -> Logits:
    """A power transform, then class centres estimated under balanced assignments (Hu et al. 2021).

    The transform keeps each feature's sign, since not every backbone ends in a ReLU.
    """
    features = jnp.concatenate([support, queries])
    if power != 1:
        features = jnp.sign(features) * (jnp.sqrt(jnp.abs(features)) if power == 0.5 else jnp.abs(features) ** power)
    if normalise:
        features = unit(features)
        features = unit(features - features.mean(0))

    def assign(centres: Array, prices: Array) -> tuple[Array, Array]:
        # The prices carry over, so each step's balancing starts near its answer.
        return sinkhorn(scale * nearness(features, centres)[len(support) :], prices, rounds=30)

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        logits, prices = assign(*state)
        means = class_means(features, jnp.concatenate([targets, jax.nn.softmax(logits)]))
        return state[0] + rate * (means - state[0]), prices

    start = class_means(features[: len(support)], targets), jnp.zeros(targets.shape[1])
    return assign(*jax.lax.fori_loop(0, steps, step, start))[0]


@head(transductive=True)
@checked
def sot(support: Support, targets: Targets, queries: Queries, scale: float = 10.0) -> Logits:
    """PT-MAP on each image's row of the episode's transport plan onto itself (Shalam and Korman 2022)."""
    features = unit(jnp.concatenate([support, queries]))
    features, own = unit(features - features.mean(0)), jnp.eye(len(features), dtype=bool)
    scores = jnp.where(own, -jnp.inf, scale * matmul(features, features.T))
    plan = jax.nn.softmax(sinkhorn(scores, jnp.zeros(len(features)), rounds=10)[0])
    rows = jnp.where(own, 1, plan / plan.max())
    return pt_map(rows[: len(support)], targets, rows[len(support) :])
