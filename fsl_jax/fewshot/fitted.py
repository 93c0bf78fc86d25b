"""A head together with the examples that it was fitted to."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.errors import NotFinite
from fsl_jax.heads import Head, one_class
from fsl_jax.heads.calibration import likeliest_scale, softmax
from fsl_jax.heads.metric import unit_rows

NOT_FINITE = "The model or its head gives numbers that are not finite. Try another --model or --head."


class Verdicts(NamedTuple):
    """A row for each query."""

    probabilities: Any
    unusualness: Any  # Above 1 for a query that looks like none of the classes.
    unusual_patches: Any = None  # With one class.


class FittedHead(NamedTuple):
    head: Head
    support: np.ndarray
    labels: np.ndarray  # The classes, numbered from 0.
    learnt: dict[str, np.ndarray]
    # What each example is taken for when it is held out of the fit, and with what probability.
    held_out_guesses: np.ndarray
    held_out_probabilities: np.ndarray

    @classmethod
    def fit(cls, head: Head, support: np.ndarray, labels: np.ndarray, was_tuned_on: Any = False) -> "FittedHead":
        if not all(np.isfinite(row).all() for row in support):
            raise NotFinite(NOT_FINITE)
        learnt, held_out = head.fit(support, labels)
        if np.any(was_tuned_on):  # The head takes those for easier than new images are.
            scores, fair = np.log(held_out + 1e-12), ~was_tuned_on & (np.bincount(labels)[labels] > 1)
            caution = likeliest_scale(scores, labels[:, None] == np.unique(labels), fair, 1.0, 0.5, reach=2.0)
            learnt, held_out = learnt | {"caution": np.asarray(caution, np.float32)}, softmax(caution * scores)
        return cls(head, support, labels, learnt, held_out.argmax(1), held_out.max(1))

    @classmethod
    def of_one_class(
        cls, head: Head, support: np.ndarray, patches: Sequence[np.ndarray], positions: int
    ) -> "FittedHead":
        labels = np.zeros(len(support), int)
        return cls(head, support, labels, one_class.fit_bank(patches, positions), labels, np.ones(len(labels)))

    @property
    def has_one_class(self) -> bool:
        return "bank" in self.learnt

    def logits(self, queries: Any) -> Any:
        return self.learnt.get("caution", 1) * self.head.logits(self.support, self.labels, self.learnt, queries)

    def verdicts(self, arrays: Mapping[str, np.ndarray]) -> Verdicts:
        """From the queries' `features`, or with one class from their `patches`."""
        if self.has_one_class:
            matched = one_class.matched_patches(self.learnt)
            each = [one_class.unusual_patches(self.learnt, matched, layer[None]) for layer in arrays["patches"]]
            unusualness, maps = map(np.concatenate, zip(*each, strict=True))
            found = Verdicts(one_class.usual_chance(unusualness.astype(float))[:, None], unusualness, maps)
        else:
            probabilities = softmax(np.asarray(self.logits(arrays["features"]), float))
            told = self.head.unusualness(self.support, self.learnt, arrays["features"])
            found = Verdicts(probabilities, np.zeros(len(probabilities)) if told is None else told)
        if not np.isfinite(found.probabilities).all():
            raise NotFinite(NOT_FINITE)
        return found

    def directions(self, features: np.ndarray) -> np.ndarray:
        """Unit vectors, whose inner products say how alike two images are."""
        if self.has_one_class:
            return unit_rows(features.reshape(len(features), -1).astype(np.float32))
        return self.head.directions(self.learnt, features)
