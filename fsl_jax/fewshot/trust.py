"""What a classifier's own examples say of it, when they are held out."""

from typing import Any, NamedTuple

import numpy as np

from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.fewshot.knowledge import Knowledge
from fsl_jax.fewshot.neighbours import copy_likeness, nearest_others
from fsl_jax.fewshot.rates import Rate, balanced_rate, confusions
from fsl_jax.places import places_in_class

MOST_HALVED = 2000
# More examples should help unless this accuracy is sure, if a class has few or the last doubling gained this much.
HIGH_ACCURACY, FEW_EXAMPLES, CLEAR_GAIN = 0.95, 20, 0.01


class Trust(NamedTuple):
    accuracy: Rate | None  # Balanced. None if no class has a second example.
    accuracy_with_half: float | None
    more_would_help: bool
    classes: list[tuple[Any, int, int, int]]  # Each with its examples, those that were checked, and the right ones.
    confusions: list[tuple[Any, Any, int]]
    suspects: list[tuple[str, Any, Any, float]]  # Name, label, what it looks like, and how surely.
    duplicates: list[tuple[str, str]]


def _with_half(fitted: FittedHead) -> float | None:
    """The accuracy from every other example of each class, on the rest."""
    labels = fitted.labels
    if np.median(np.bincount(labels)) < 4 or len(labels) > 2 * MOST_HALVED:
        return None
    rest = places_in_class(labels, np.arange(len(labels))) % 2 == 1
    halved = FittedHead.fit(fitted.head, fitted.support[~rest], labels[~rest])
    guesses = np.asarray(halved.logits(fitted.support[rest].astype(np.float32))).argmax(1)
    return balanced_rate(guesses == labels[rest], labels[rest]).value


def _expected(held_out: Rate, shots: float) -> Rate:
    """Held-out examples face a head that has fewer examples, and errors fall about as the root of their number."""
    kept_errors = (1 - 1 / np.clip(shots, 2, 10)) ** 0.5
    value, high = (float(1 - (1 - share) * kept_errors) for share in (held_out.value, held_out.high))
    return Rate(value, held_out.low, high)


def trust_in(knowledge: Knowledge) -> Trust:
    fitted, examples, classes = knowledge.fitted, knowledge.examples, knowledge.classes.tolist()
    others = nearest_others(fitted)
    copies = np.flatnonzero(others.likeness > copy_likeness(fitted, others))
    pairs = sorted({(min(row, others.rows[row]), max(row, others.rows[row])) for row in copies})
    duplicates = [(examples[first].name, examples[second].name) for first, second in pairs]

    rows, sizes = knowledge.checkable, np.bincount(fitted.labels)
    labels, guesses, sureness = fitted.labels[rows], fitted.held_out_guesses[rows], fitted.held_out_probabilities[rows]
    is_right = labels == guesses
    checked, right = (np.bincount(part, minlength=len(classes)).tolist() for part in (labels, labels[is_right]))
    suspects = [
        (examples[rows[at]].name, classes[labels[at]], classes[guesses[at]], float(sureness[at]))
        for at in np.argsort(-sureness, kind="stable")
        if not is_right[at] and sureness[at] > 0.5
    ]
    # A copy that stays in the fit gives its twin away.
    fair = ~np.isin(rows, copies)
    accuracy = _expected(balanced_rate(is_right[fair], labels[fair]), float(np.median(sizes))) if fair.any() else None
    half = _with_half(fitted) if accuracy and not any(example.was_tuned_on for example in examples) else None
    is_rising = accuracy is not None and half is not None and accuracy.value - half > CLEAR_GAIN
    helps = accuracy is None or (accuracy.low < HIGH_ACCURACY and (is_rising or bool(sizes.min() < FEW_EXAMPLES)))
    confused = confusions((classes[label], classes[guess]) for label, guess in zip(labels, guesses, strict=True))
    by_class = list(zip(classes, sizes.tolist(), checked, right, strict=True))
    return Trust(accuracy, half, helps, by_class, confused, suspects, duplicates)
