"""A head together with the examples that it was fitted to."""

from typing import Any, NamedTuple

import numpy as np

from fsl_jax.errors import NotFinite
from fsl_jax.heads import Head
from fsl_jax.heads.calibration import softmax


class FittedHead(NamedTuple):
    head: Head
    support: np.ndarray
    labels: np.ndarray  # The classes, numbered from 0.
    learnt: dict[str, np.ndarray]
    # What each example is taken for when it is held out of the fit, and with what probability.
    held_out_guesses: np.ndarray
    held_out_probabilities: np.ndarray

    @classmethod
    def fit(cls, head: Head, support: np.ndarray, labels: np.ndarray) -> "FittedHead":
        learnt, held_out = head.fit(support, labels)
        return cls(head, support, labels, learnt, held_out.argmax(1), held_out.max(1))

    def logits(self, queries: Any) -> Any:
        return self.head.logits(self.support, self.labels, self.learnt, queries)

    def probabilities(self, queries: np.ndarray) -> np.ndarray:
        probabilities = softmax(np.asarray(self.logits(queries), float))
        if not np.isfinite(probabilities).all():
            raise NotFinite("The model or its head gives numbers that are not finite. Try another --model or --head.")
        return probabilities
