"""Which examples an image resembles, and whether it is a copy of one."""

from typing import NamedTuple

import numpy as np

from fsl_jax.fewshot.fitted import FittedHead

ROWS_AT_ONCE = 4096
# A copy lies within this share of the distance that is usual between neighbouring examples of a class.
COPY_SHARE = 0.15


class Neighbours(NamedTuple):
    """A row for each image, nearest first."""

    rows: np.ndarray
    likeness: np.ndarray


def nearest_examples(fitted: FittedHead, features: np.ndarray, count: int) -> Neighbours:
    queries, starts = fitted.directions(features), range(0, len(fitted.support), ROWS_AT_ONCE)
    likeness = np.hstack([queries @ fitted.directions(fitted.support[at : at + ROWS_AT_ONCE]).T for at in starts])
    rows = np.argsort(-likeness, axis=1, kind="stable")[:, :count]
    return Neighbours(rows, np.take_along_axis(likeness, rows, 1))


def nearest_others(fitted: FittedHead) -> Neighbours:
    """For each example. Among thousands, only those of its own class and the classes next to it are compared."""
    found = Neighbours(np.zeros(len(fitted.labels), int), np.zeros(len(fitted.labels)))
    for part in np.array_split(np.argsort(fitted.labels, kind="stable"), 1 + len(fitted.labels) // ROWS_AT_ONCE):
        directions = fitted.directions(fitted.support[part])
        likeness = directions @ directions.T
        np.fill_diagonal(likeness, -1)
        found.rows[part], found.likeness[part] = part[likeness.argmax(1)], likeness.max(1)
    return found


def copy_likeness(fitted: FittedHead, others: Neighbours) -> float:
    """Above this, two images are one picture that was saved or sized differently."""
    is_classmate = (fitted.labels[others.rows] == fitted.labels) & (others.rows != np.arange(len(others.rows)))
    usual = np.quantile(1 - others.likeness[is_classmate], 0.75) if is_classmate.any() else 0
    return float(1 - max(COPY_SHARE * usual, 1e-6))
