"""Means with the half-widths of their 95% intervals: over episodes, over runs, and over classes and images."""

import numpy as np


def mean_and_interval(values: np.ndarray) -> tuple[float, float]:
    deviation = values.std(ddof=1) if len(values) > 1 else 0.0
    return round(float(values.mean()), 3), round(float(1.96 * deviation / np.sqrt(len(values))), 3)


def _student(count: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 0.975))


def over_runs(values: np.ndarray) -> tuple[float, float]:
    """A mean over (runs, episodes). With several runs, the interval is Student's over their means."""
    if len(values) == 1:
        return mean_and_interval(values[0])
    mean, normal_interval = mean_and_interval(values.mean(1))
    return mean, round(normal_interval / 1.96 * _student(len(values)), 3)


def difference(values: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """Of two sets of runs on the same episodes. Equally many are paired run by run too."""
    if len(values) == len(baseline):
        return over_runs(values - baseline)
    gain, interval = mean_and_interval(values.mean(0) - baseline.mean(0))
    of_runs = [over_runs(runs)[1] for runs in (values, baseline) if len(runs) > 1]
    return gain, round(float(np.linalg.norm([interval, *of_runs])), 3)


def class_influences(truth: np.ndarray, guesses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far each class moves the accuracy: by its own images that are missed, and by the others' that it attracts.

    The arguments have an entry for each query, and the `weights` sum to one.
    """
    errors, classes = weights * (truth != guesses), max(truth.max(), guesses.max()) + 1
    usual = errors.sum() * np.bincount(truth, weights, classes)
    return 100 * (2 * usual - np.bincount(truth, errors, classes) - np.bincount(guesses, errors, classes))


def over_classes(influences: np.ndarray) -> float:
    """For new classes of the same kind, with new images. Its variance is the infinitesimal jackknife's."""
    count = len(influences)
    return round(min(100.0, _student(count) * float(np.sqrt(np.square(influences).sum() * count / (count - 1)))), 3)
