"""The exact lasso path by least-angle regression (Efron et al. 2004). It is unrelated to the LARS optimiser."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fsl_jax.ops import repeat_until

TOLERANCE = 1e-6


class Knot(NamedTuple):
    # The Gram matrix swept on the active set A: minus the inverse of G_AA there, and G_IA times that inverse in the
    # other rows. One rank-one update follows each event, so the path needs no linear solver.
    tableau: Array
    signs: Array
    penalty: Array
    entries: Array
    finished: Array


def lasso_entry_points(
    gram: Float[Array, "n n"], correlations: Float[Array, " n"]
) -> tuple[Float[Array, " n"], Bool[Array, ""]]:
    """For min ½ γᵀGγ - cᵀγ + λ‖γ‖₁ with G positive definite: the largest λ at which each γᵢ is not zero.

    Also returns whether the path reached λ = 0 within 4n events, a bound that is empirical and not a theorem.
    """
    count, largest = len(correlations), jnp.abs(correlations).max()

    def advance(knot: Knot) -> Knot:
        active = knot.signs != 0
        # On this segment an active coefficient is λ slope - fitted, and an inactive correlation is rest + λ slope.
        fitted = (knot.tableau * jnp.where(active, correlations, 0)).sum(1)
        slope, rest = (knot.tableau * knot.signs).sum(1), correlations - fitted

        def event(allowed: Array, numerator: Array, denominator: Array) -> Array:
            # The denominator's sign also keeps the last event from undoing itself.
            return jnp.where(allowed & (denominator > TOLERANCE), numerator / denominator, 0)

        up, down = event(~active, rest, 1 - slope), event(~active, -rest, 1 + slope)
        knots = jnp.maximum(jnp.maximum(up, down), event(active, knot.signs * fitted, knot.signs * slope))
        penalty = jnp.minimum(knots.max(), knot.penalty)
        finished = penalty <= TOLERANCE * largest
        chosen = (jnp.arange(count) == knots.argmax()) & ~finished
        return Knot(
            _sweep(knot.tableau, chosen, (chosen & active).any()),
            jnp.where(chosen, jnp.where(active, 0.0, jnp.sign(up - down)), knot.signs),
            penalty,
            jnp.where(chosen & ~active, jnp.maximum(knot.entries, penalty), knot.entries),
            finished,
        )

    zeros = jnp.zeros_like(correlations)
    start = Knot(gram, zeros, largest, zeros, jnp.array(False))
    end = repeat_until(lambda knot: knot.finished, advance, start, 4 * count + 1)
    return end.entries, end.finished


def _sweep(tableau: Array, chosen: Bool[Array, " n"], leaving: Array) -> Array:
    column = jnp.where(chosen, tableau, 0).sum(1)
    pivot = jnp.where(chosen.any(), jnp.where(chosen, column, 0).sum(), 1)
    edge = jnp.where(chosen, -1, jnp.where(leaving, -column, column)) / pivot
    rest = tableau - column[:, None] * column / pivot
    return jnp.where(chosen[:, None], edge, jnp.where(chosen, edge[:, None], rest))
