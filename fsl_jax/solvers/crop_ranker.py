"""The Confident Clip Selector (Mask Mixup paper, section 4.3, with Eq. 5 repaired as docs/mask-mixup.md explains)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from fsl_jax.ops import positive_solve
from fsl_jax.solvers.lasso_path import lasso_entry_points
from fsl_jax.vectors import matmul, ranks, unit


def crop_problems(
    support: Float[Array, "s d"],
    support_labels: Int[Array, " s"],
    crops: Float[Array, "q n d"],
    query_labels: Int[Array, " q"],
    way: int,
    ridge: float = 1.0,
) -> tuple[Float[Array, "q n n"], Float[Array, "q way n"]]:
    """Each query's lasso: offsets on its crops' labels, in a ridge regression over the whole episode."""
    queries, count, width = crops.shape
    rows = unit(jnp.concatenate([support, crops.reshape(-1, width)]).astype(jnp.float32))
    rows -= rows.mean(0)
    rows /= jnp.maximum(jnp.sqrt((rows * rows).sum(1).mean()), 1e-6)
    targets = jax.nn.one_hot(jnp.concatenate([support_labels, jnp.repeat(query_labels, count)]), way) - 1 / way
    identity = jnp.eye(len(rows))
    residual_maker = ridge * positive_solve(matmul(rows, rows.T) + ridge * identity, identity[:, len(support) :]).T
    own_blocks = residual_maker[:, len(support) :].reshape(queries, count, queries, count).diagonal(axis1=0, axis2=2)
    return own_blocks.transpose(2, 0, 1), matmul(residual_maker, targets).reshape(queries, count, way).mT


def crop_doubts(
    support: Float[Array, "s d"],
    support_labels: Int[Array, " s"],
    crops: Float[Array, "q n d"],
    query_labels: Int[Array, " q"],
    way: int,
    ridge: float = 1.0,
) -> tuple[Float[Array, "q n"], Bool[Array, "q way"]]:
    """The penalty at which each crop's offset vanishes, small for a confident crop, and which paths finished."""
    support, crops = jax.lax.stop_gradient((support, crops))
    grams, correlations = crop_problems(support, support_labels, crops, query_labels, way, ridge)
    entries, finished = jax.vmap(jax.vmap(lasso_entry_points, (None, 0)))(grams, correlations)
    return entries.max(1), finished


def kept_crops(doubts: Float[Array, "... n"], drop_best: int = 1, drop_worst: int = 1) -> Bool[Array, "... n"]:
    place = ranks(doubts)
    return (place >= drop_best) & (place < doubts.shape[-1] - drop_worst)
