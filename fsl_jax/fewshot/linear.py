"""The classifier's head: ridge regression on unit features, with a temperature set by its leave-one-out scores.

It is NumPy, because every new count of examples or classes would be another compilation in JAX.
"""

from typing import NamedTuple, TypeVar

import jax
import numpy as np

A = TypeVar("A", np.ndarray, jax.Array)

PENALTY = 1.0
# The prior on the logits' scale is log-normal. It decides alone when no class has a second example.
PRIOR_SCALE, PRIOR_WIDTH = 25.0, 0.35


class LinearHead(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    # What each example is taken for when it is left out of the fit, and with what probability.
    held_out_guesses: np.ndarray
    held_out_probabilities: np.ndarray

    def logits(self, features: A) -> A:
        return _unit(features) @ self.weights + self.bias

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return np.exp(_log_softmax(self.logits(features.astype(float))))


def _unit(features: A) -> A:
    return features / ((features * features).sum(-1, keepdims=True) + 1e-24) ** 0.5


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def fit_linear_head(features: np.ndarray, labels: np.ndarray) -> LinearHead:
    raise NotImplementedError
