"""The factor that turns a head's scores into honest probabilities. It takes NumPy's arrays or JAX's."""

from typing import Any

import numpy as np

MISLABELLED_SHARE = 0.01
MOST_ROWS = 500


def softmax(logits: Any) -> Any:
    xp = logits.__array_namespace__()
    weights = xp.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def likeliest_scale(scores: Any, targets: Any, checkable: Any, prior: Any, prior_width: float, reach: float) -> Any:
    """From the held-out `scores` of the `checkable` examples, under a log-normal prior that decides alone without any.

    The scale's logarithm is searched up to `reach` from the prior's.
    """
    xp = scores.__array_namespace__()
    # An evenly spaced sample of the checkable rows, in a shape that does not depend on their count.
    places = xp.arange(min(len(scores), MOST_ROWS)) * (1 + checkable.sum() // MOST_ROWS)
    is_sampled = places < checkable.sum()
    rows = xp.argsort(~checkable, stable=True)[xp.where(is_sampled, places, 0)]

    log_ratios = np.linspace(-reach, reach, 41)
    scales = prior * xp.exp(log_ratios)
    right = (softmax(scales[:, None, None] * scores[rows]) * targets[rows]).sum(-1)
    log_likelihoods = (xp.log(right + MISLABELLED_SHARE / scores.shape[1]) * is_sampled).sum(-1)
    return scales[(log_likelihoods - 0.5 * (log_ratios / prior_width) ** 2).argmax()]
