"""Shares of right answers, with their 95% intervals."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

CALIBRATION_BINS = 15


class Rate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def rate(share: float, count: float) -> Rate:
    """With Wilson's interval, which holds for few images and near 100%."""
    prior = 1.96**2 / count
    middle, reach = share + prior / 2, (prior * share * (1 - share) + prior**2 / 4) ** 0.5
    return Rate(
        float(share), float(max(0, middle - reach) / (1 + prior)), float(min(1, (middle + reach) / (1 + prior)))
    )


def balanced_rate(is_right: np.ndarray, labels: np.ndarray) -> Rate:
    """The mean over the classes. Small classes make it less sure than the count of images suggests."""
    _, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return rate((np.bincount(numbers, is_right) / sizes).mean(), len(sizes) ** 2 / (1 / sizes).sum())


def confusions(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any, int]]:
    """Each true class, what it was taken for and how often, commonest first."""
    return [(*pair, count) for pair, count in Counter(pairs).most_common() if pair[0] != pair[1]]


def calibration_bins(confidence: np.ndarray, is_right: np.ndarray) -> list[tuple[int, float, float]]:
    """For each band of probability that occurs: its images, their mean probability, and the share that is right."""
    bands = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    members = (bands == band for band in np.unique(bands))
    return [(int(rows.sum()), float(confidence[rows].mean()), float(is_right[rows].mean())) for rows in members]


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    bins = calibration_bins(confidence, is_right)
    return sum(count * abs(stated - right) for count, stated, right in bins) / len(confidence)
