"""Scoring a classifier on labelled images that it has not seen."""

from collections import Counter
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np

from fsl_jax.data.labelled import LabelledImages
from fsl_jax.data.records import composed
from fsl_jax.errors import UserError
from fsl_jax.fewshot.classifier import Classifier, labelled_records
from fsl_jax.fewshot.embedding import IMAGES_AT_ONCE
from fsl_jax.fewshot.inputs import Images
from fsl_jax.fewshot.neighbours import copy_likeness, nearest_examples, nearest_others
from fsl_jax.fewshot.rates import balanced_rate, calibration_bins, calibration_error, confusions, rate

FORMAT_VERSION = 1
MOST_LISTED = 200
# The number of a true class that the classifier lacks, and of the answer that is no class.
NONE = -1


def _share(among: np.ndarray) -> dict[str, float] | None:
    return rate(among.mean(), len(among))._asdict() if len(among) else None


def _threshold(confidence: np.ndarray, is_right: np.ndarray, total: int, wanted: float) -> dict[str, Any] | None:
    """The lowest at which the answers that remain are right as often as is `wanted`."""
    order = np.argsort(-confidence, kind="stable")
    # In the digits that are printed, so that the printed threshold has this effect.
    levels, precisions = np.floor(confidence[order] * 1e4) / 1e4, is_right[order].cumsum() / (1 + np.arange(len(order)))
    ends = np.flatnonzero((precisions >= wanted) & (levels > np.append(levels[1:], -1)))
    if not len(ends):
        return None
    answered = is_right[order[: ends[-1] + 1]]
    return {"threshold": float(levels[ends[-1]]), "precision": _share(answered), "answered": len(answered) / total}


def _foreign(is_foreign: np.ndarray, is_unknown: np.ndarray, unusualness: np.ndarray) -> dict[str, Any]:
    record: dict[str, Any] = {"images": int(is_foreign.sum()), "unknown": _share(is_unknown[is_foreign]), "auroc": None}
    if is_foreign.any() and not is_foreign.all() and unusualness.any():
        from sklearn.metrics import roc_auc_score

        record["auroc"] = float(roc_auc_score(is_foreign, unusualness))
    return record


def assess(
    classifier: Classifier, images: Images | LabelledImages, labels: Sequence[Any] | None, wanted_precision: float
) -> dict[str, Any]:
    """Shares run from 0 to 1. Images that are among the examples, or copies of one, are counted and left out."""
    if not 0 < wanted_precision <= 1:
        raise UserError(f"The wanted precision is a share from 0 to 1, such as 0.95, not {wanted_precision}.")
    known, classes = classifier.known, list(map(str, classifier.classes_.tolist()))
    records, labels = labelled_records(images, labels, classes)
    contents, copied_above = (
        {old.content for old in known.examples},
        copy_likeness(known.fitted, nearest_others(known.fitted)),
    )
    rows, seen = [], []
    for group in batched(zip(classifier.answers_to(records(), len(labels)), labels, strict=True), IMAGES_AT_ONCE):
        nearest = nearest_examples(known.fitted, np.stack([answer.arrays["features"] for answer, _ in group]), 1)
        for (answer, label), (likeness,) in zip(group, nearest.likeness, strict=True):
            name = str(answer.image) if hasattr(answer.image, "__fspath__") or isinstance(answer.image, str) else ""
            # A faulty part may differ from a good example in one spot alone.
            if answer.content in contents or (likeness > copied_above and len(classes) > 1):
                seen.append(name)
            else:
                shares = answer.probabilities
                rows.append((name, str(label), shares.argmax(), shares.max(), answer.is_unknown, answer.unusualness))
    if not rows:
        raise UserError(
            f"All {len(seen):,} images are among the classifier's examples. Give images that it has not seen."
        )

    names, true_names, likeliest, confidence, is_unknown, unusualness = map(np.array, zip(*rows, strict=True))
    numbers = {composed(name): number for number, name in enumerate(classes)}
    truth = np.array([numbers.get(composed(name), NONE) for name in true_names])
    if not (own := truth != NONE).any() and len(classes) > 1:
        raise UserError(
            f"None of the data's classes, such as '{true_names[0]}', is the classifier's, such as '{classes[0]}'."
        )
    given = np.where(is_unknown, NONE, likeliest)
    is_right, spelt = given == truth, [*classes, str(classifier.unknown_)]
    could_answer, would_be_right = ~(classifier.unknown & (unusualness > 1)), likeliest == truth
    mistakes = [row for row in np.argsort(-confidence, kind="stable") if not is_right[row]]
    sizes = Counter(truth.tolist())
    return {
        "format_version": FORMAT_VERSION,
        "images": int(own.sum()),
        "accuracy": _share(is_right[own]),
        "balanced_accuracy": balanced_rate(is_right[own], truth[own])._asdict() if own.any() else None,
        "unknown": _share(is_unknown[own]),
        "classes": [
            {"name": name, "images": sizes[number], "precision": _share(is_right[given == number])}
            | {"recall": _share(is_right[truth == number])}
            for number, name in enumerate(classes)
        ],
        "confusions": confusions((str(true_names[row]), spelt[given[row]]) for row in mistakes),
        "calibration": {
            "error": calibration_error(confidence[own], would_be_right[own]),
            "bins": calibration_bins(confidence[own], would_be_right[own]),
        }
        if len(classes) > 1
        else None,
        "wanted_precision": wanted_precision,
        "threshold": _threshold(confidence[could_answer], would_be_right[could_answer], len(rows), wanted_precision),
        "other_classes": _foreign(~own, is_unknown, unusualness) | {"names": sorted(set(true_names[~own].tolist()))},
        "among_examples": {"images": len(seen), "paths": seen[:MOST_LISTED]},
        "mistakes": [
            {"path": str(names[row]), "label": str(true_names[row]), "answer": spelt[given[row]]}
            | {"probability": float(confidence[row])}
            for row in mistakes[:MOST_LISTED]
        ],
        "pretrained_on": classifier.encoder.provenance.pretrained_on,
        "precision": classifier.encoder.precision,
    }
