"""How much each view counts, judged from the examples alone. It takes NumPy's arrays or JAX's."""

from typing import Any, NamedTuple

import numpy as np

from fsl_jax.heads.views import VIEWS

PRIORS = np.array([view.prior for view in VIEWS], np.float32)
EARLY = slice(2, 4)
# A view's weight grows with these powers of its variance, and of how clearly it parts the classes.
VARIANCE_POWER, CLARITY_POWER, LEAST_CLARITY = 0.5, 2.3, 0.05


class Metric(NamedTuple):
    centre: Any
    scale: Any
    variety: Any  # The variance of the network's own feature: near 1 for unrelated objects, and near 0 for look-alikes.

    def rows(self, features: Any) -> Any:
        """An example's row has a length of about one."""
        return ((features - self.centre) * self.scale).reshape(-1, self.centre.size)


def unit_rows(rows: Any) -> Any:
    return rows / ((rows * rows).sum(-1, keepdims=True) + 1e-24) ** 0.5


def _clarity(standard: Any, targets: Any, weights: Any) -> Any:
    """For each view, by how many deviations two examples of one class are more alike than two of different classes."""
    xp, directions = standard.__array_namespace__(), unit_rows(standard).swapaxes(0, 1)
    cosines, pairs, same = directions @ directions.mT, weights[:, None] * weights, targets @ targets.T
    within, between = pairs * (same - xp.eye(len(same), dtype=same.dtype)), pairs * (1 - same)

    def mean(values: Any, over: Any) -> Any:
        return (values * over).sum((1, 2)) / (over.sum() + 1e-12)

    usual = mean(cosines, between)
    gap = (mean(cosines, within) - usual) * (within.sum() > 0)
    return gap / xp.sqrt(mean(cosines * cosines, between) - usual**2 + 1e-4)


def fitted_metric(support: Any, targets: Any) -> Metric:
    """Every class weighs the same, whatever its size."""
    xp = support.__array_namespace__()
    weights = targets @ (1 / targets.sum(0)) / targets.shape[1]
    centre = (weights[:, None, None] * support).sum(0)
    centred = support - centre
    variances = (weights[:, None, None] * centred * centred).sum(0)
    # Channels are standardised only halfway, as few examples tell their variances badly.
    usual = variances.sum(1, keepdims=True) / (variances > 0).sum(1, keepdims=True).clip(1).astype(variances.dtype)
    scale = (variances + usual + 1e-12) ** -0.5
    scale /= xp.sqrt((variances * scale * scale).sum(1, keepdims=True) + 1e-6)

    totals = variances.sum(1) / (1 - weights @ weights + 1e-6) + 1e-9
    depth = xp.log(totals[0] / totals[EARLY].mean()).clip(-1, 3.5)
    clarity = _clarity(centred * scale, targets, weights).clip(LEAST_CLARITY)
    shares = xp.exp(PRIORS[:, 0] + PRIORS[:, 1] * 3 * (totals[0] - 0.5) + PRIORS[:, 2] * (depth - 1))
    shares *= totals**VARIANCE_POWER * clarity**CLARITY_POWER
    return Metric(centre, scale * xp.sqrt(shares / shares.sum())[:, None], totals[0])
