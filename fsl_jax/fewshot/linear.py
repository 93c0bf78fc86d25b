"""The classifier's head: ridge regression on unit features, with a temperature set by its leave-one-out scores.

It is NumPy, because in JAX every new count of examples or classes would be another compilation. Its constants were
chosen on validation classes: see `benchmarks/default_head.py`.
"""

from typing import NamedTuple

import jax
import numpy as np

PENALTY = 0.2
# The prior on the logits' scale is log-normal. It decides alone when no class has a second example.
ONE_SHOT_SCALE, PRIOR_WIDTH = 19.0, 0.35
MISLABELLED_SHARE = 0.01
MOST_CALIBRATION_ROWS = 500


class LinearHead(NamedTuple):
    weights: np.ndarray
    # What each example is taken for when it is left out of the fit, and with what probability.
    held_out_guesses: np.ndarray
    held_out_probabilities: np.ndarray

    def logits[A: (np.ndarray, jax.Array)](self, features: A) -> A:
        return _unit(features) @ self.weights

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return _softmax(self.logits(features).astype(float))


def _unit[A: (np.ndarray, jax.Array)](features: A) -> A:
    return features / ((features * features).sum(-1, keepdims=True) + 1e-24) ** 0.5


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _levelling(squared_norms: np.ndarray) -> np.ndarray:
    """A class with more examples gets longer weights, and would win too often unless they are shortened."""
    return squared_norms.mean(-1, keepdims=True) / np.maximum(squared_norms, 1e-9)


def fit_linear_head(features: np.ndarray, labels: np.ndarray, penalty: float = PENALTY) -> LinearHead:
    """`labels` numbers the classes from 0. Every class weighs the same, however many examples it has."""
    shots = np.bincount(labels)
    emphasis = np.sqrt(shots.mean() / shots[labels])[:, None]
    rows, targets = emphasis * _unit(features.astype(float)), emphasis * (labels[:, None] == np.arange(len(shots)))
    # Row i of `influence` is how the weights move with target i. Either form solves the smaller system.
    if len(rows) < rows.shape[1]:
        influence = np.linalg.solve(rows @ rows.T + penalty * np.eye(len(rows)), rows)
    else:
        influence = np.linalg.solve(rows.T @ rows + penalty * np.eye(rows.shape[1]), rows.T).T
    weights = influence.T @ targets
    squared_norms = np.square(weights).sum(0)

    # Leaving row i out takes its influence times its held-out error off the weights, so nothing is fitted again.
    errors = (targets - rows @ weights) / (1 - (rows * influence).sum(1, keepdims=True))
    norms_without = (
        squared_norms - 2 * errors * (influence @ weights) + errors**2 * np.square(influence).sum(1)[:, None]
    )
    held_out = (targets - errors) / emphasis * _levelling(norms_without)

    checkable = np.flatnonzero(shots[labels] > 1)
    sample = checkable[:: 1 + len(checkable) // MOST_CALIBRATION_ROWS]
    scale = _likeliest_scale(held_out[sample], labels[sample], ONE_SHOT_SCALE * shots.mean() ** -0.25)
    probabilities = _softmax(scale * held_out)
    weights = (scale * _levelling(squared_norms) * weights).astype(np.float32)
    return LinearHead(weights, probabilities.argmax(1), probabilities.max(1))


def _likeliest_scale(scores: np.ndarray, labels: np.ndarray, prior: float) -> float:
    def cost(log_ratio: float) -> float:
        right = _softmax(prior * np.exp(log_ratio) * scores)[np.arange(len(labels)), labels]
        return 0.5 * (log_ratio / PRIOR_WIDTH) ** 2 - np.log(right + MISLABELLED_SHARE / scores.shape[1]).sum()

    return prior * np.exp(min(np.linspace(-2, 2, 41), key=cost))
