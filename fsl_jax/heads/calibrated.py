"""Ridge regression on unit features, with a temperature from its leave-one-out scores.

It is written for NumPy's arrays and JAX's alike. Evaluation batches it over episodes in JAX. A classifier fits it in
NumPy, because in JAX every new count of examples or classes would be another compilation. Its constants were chosen on
validation classes.
"""

from typing import Any

import numpy as np

from fsl_jax.activations import pooled_with_patch_mean
from fsl_jax.heads.base import Fit, Head, Learnt
from fsl_jax.heads.calibration import likeliest_scale, softmax
from fsl_jax.heads.inductive import Logits, Queries, Support, Targets
from fsl_jax.heads.metric import unit_rows
from fsl_jax.shapes import checked
from fsl_jax.vectors import matmul

PENALTY = 0.2
# The prior on the logits' scale.
ONE_SHOT_SCALE, PRIOR_WIDTH = 19.0, 0.35


def _levelling(squared_norms: Any) -> Any:
    """A class with more examples gets longer weights, and would win too often unless they are shortened."""
    return squared_norms.mean(-1, keepdims=True) / squared_norms.clip(1e-9)


def _solve(support: Any, targets: Any) -> tuple[Any, Any]:
    """The weights, and each example's logits when it is left out. Every class weighs the same, whatever its size."""
    xp, shots = support.__array_namespace__(), targets.sum(0)
    own_shots = targets @ shots
    emphasis = xp.sqrt(shots.mean() / own_shots)[:, None]
    rows, goals = emphasis * unit_rows(support), emphasis * targets
    # Row i of `influence` is how the weights move with goal i. Either form solves the smaller system.
    if len(rows) < rows.shape[1]:
        influence = xp.linalg.inv(rows @ rows.T + PENALTY * xp.eye(len(rows))) @ rows
    else:
        influence = rows @ xp.linalg.inv(rows.T @ rows + PENALTY * xp.eye(rows.shape[1]))
    weights = influence.T @ goals
    squared_norms = xp.square(weights).sum(0)

    # Leaving row i out takes its influence times its held-out error off the weights, so nothing is fitted again.
    leverage = (rows * influence).sum(1, keepdims=True)
    errors = (goals - rows @ weights) / (1 - leverage)
    norm_changes = errors**2 * xp.square(influence).sum(1, keepdims=True) - 2 * errors * (influence @ weights)
    held_out = (goals - errors) / emphasis * _levelling(squared_norms + norm_changes)

    prior = ONE_SHOT_SCALE * shots.mean() ** -0.25
    scale = likeliest_scale(held_out, targets, own_shots > 1, prior, PRIOR_WIDTH, reach=2.0)
    return scale * _levelling(squared_norms) * weights, scale * held_out


class _FittedOnce(Head):
    """A classifier keeps the weights, and has its leave-one-out scores without refitting."""

    takes_numpy = True

    def fit(self, support: np.ndarray, labels: np.ndarray) -> Fit:
        weights, held_out = _solve(support.astype(float), np.eye(labels.max() + 1)[labels])
        return Fit({"weights": weights.astype(np.float32)}, softmax(held_out))

    def logits(self, support: np.ndarray, labels: np.ndarray, learnt: Learnt, queries: Any) -> Any:
        return unit_rows(queries) @ learnt["weights"]


def _declared(function: Any) -> Head:
    return _FittedOnce(checked(function), reads=pooled_with_patch_mean)


@_declared
def calibrated_ridge(support: Support, targets: Targets, queries: Queries) -> Logits:
    """Ridge regression with classes of equal weight, whose logits give calibrated probabilities."""
    return matmul(unit_rows(queries), _solve(support, targets)[0])
