"""Telling an image that belongs to none of the classes, by its distance to the nearest example."""

from typing import Any

import numpy as np

from fsl_jax.heads.views import VIEWS

WEIGHTS = np.array([view.novelty for view in VIEWS], np.float32)
SCALES = np.sqrt(WEIGHTS / (2 * WEIGHTS.sum()))[:, None]
# The limit is this factor times this power of the examples' own distances: look-alikes need the wider margin.
LIMIT_FACTOR, LIMIT_POWER, LEAST_MARGIN = 0.43, 0.6, 1.1
SMALL_SIZES = (1, 2, 4, 8, 16)


def _distances(queries: Any, references: np.ndarray) -> Any:
    """One less the cosine, averaged over the views. Both are centred on the examples, which keeps the sums exact."""
    rows, columns = ((part * SCALES).reshape(-1, references[0].size) for part in (queries, references))
    return (rows * rows).sum(1, keepdims=True) + (columns * columns).sum(1) - 2 * (rows @ columns.T)


def least_share_of_limit(queries: Any, references: np.ndarray, limits: np.ndarray) -> Any:
    return (_distances(queries, references) / limits).min(1)


def _limit(distances: np.ndarray) -> float:
    mean = distances.sum() / (len(distances) * (len(distances) - 1))
    nearest = np.partition(distances, 1, axis=1)[:, 1]
    # Shots from one burst lie closer to each other than any new image will.
    spacing = max(np.quantile(nearest, 0.9), 0.35 * mean, 1e-9)
    return max(LIMIT_FACTOR * spacing**LIMIT_POWER, LEAST_MARGIN * spacing)


def distance_limits(references: np.ndarray, labels: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each reference. A small class covers its images loosely, so it gets the limit of classes all that small."""
    distances, shots = _distances(references, references), np.bincount(labels)
    limits = np.full(len(labels), _limit(distances))
    for size in (size for size in SMALL_SIZES if shots.min() <= size < shots.max()):
        few, is_small = np.ix_(places < size, places < size), shots[labels] <= size
        limits[is_small] = np.maximum(limits[is_small], _limit(distances[few]))
    return limits
