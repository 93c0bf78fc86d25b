"""The classifier's default head: ridge regression on the views of an image that suit the examples.

Evaluation batches it over episodes in JAX. A classifier fits it in NumPy, because in JAX every new count of examples or
classes would be another compilation.
"""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from fsl_jax.heads.base import Fit, Head, Learnt
from fsl_jax.heads.calibration import likeliest_scale, softmax
from fsl_jax.heads.inductive import Logits, Targets
from fsl_jax.heads.metric import Metric, fitted_metric, unit_rows
from fsl_jax.heads.novelty import distance_limits, least_share_of_limit
from fsl_jax.heads.views import CELL_QUARTERS, VIEWS, views
from fsl_jax.places import places_in_class
from fsl_jax.shapes import checked

PENALTY = 0.35
PRIOR_WIDTH = 0.5
# The metric is judged from about this many examples, and novelty against this many.
METRIC_EXAMPLES, REFERENCE_EXAMPLES = 600, 4000
ROWS_AT_ONCE = 2048


def _balanced(rows: Any, targets: Any, shots: Any) -> tuple[Any, Any]:
    """The rows and their goals, weighted so that every class counts the same."""
    emphasis = (targets @ (shots * (1 / shots).mean()))[:, None] ** -0.5
    return emphasis * rows, emphasis * (targets - 1 / len(shots))


def _solved(rows: Any, goals: Any) -> Any:
    xp = rows.__array_namespace__()
    return rows.T @ xp.linalg.solve(rows @ rows.T + PENALTY * xp.eye(len(rows), dtype=rows.dtype), goals)


def _learnt(metric: Metric, weights: Any, shots: Any) -> dict[str, Any]:
    way = len(shots)
    # A new image resembles the few examples of a small class less than it does the many of a large one.
    bias = (0.45 + 0.5 / way) * shots**-0.5
    temperature = 4.4 * min(way, 50) ** 0.5 * 2.1 ** (metric.variety - 0.5)
    return metric._asdict() | {"weights": weights, "bias": bias - bias.mean(), "temperature": temperature}


def _metric_of(learnt: Learnt) -> Metric:
    return Metric(*(learnt[name] for name in Metric._fields))


def _logits(learnt: Learnt, queries: Any) -> Any:
    rows = _metric_of(learnt).rows(queries)
    # An image that lies far from every example is no surer for it.
    sharpness = learnt["temperature"] * ((rows * rows).sum(1, keepdims=True) + 0.1) ** -0.25
    return sharpness * (rows @ learnt["weights"] + learnt["bias"])


def _fitted(support: np.ndarray, labels: np.ndarray, used: np.ndarray, places: np.ndarray) -> Learnt:
    """On the rows that are `used`. With more of them than features, memory does not grow with their number."""
    shots = np.bincount(labels[used]).astype(np.float32)
    way = len(shots)

    def targets(rows: np.ndarray) -> np.ndarray:
        return (labels[rows, None] == np.arange(way)).astype(np.float32)

    sample = used[(places[used] < max(3, METRIC_EXAMPLES // way)) & (labels[used] % (1 + way // 300) == 0)]
    metric = fitted_metric(support[sample].astype(np.float32), targets(sample)[:, np.unique(labels[sample])])
    if len(used) <= (width := support[0].size):
        return _learnt(metric, _solved(*_balanced(metric.rows(support[used]), targets(used), shots)), shots)
    gram, sums = PENALTY * np.eye(width, dtype=np.float32), np.zeros((width, way), np.float32)
    for part in _parts(used):
        rows, goals = _balanced(metric.rows(support[part]), targets(part), shots)
        gram += rows.T @ rows
        sums += rows.T @ goals
    return _learnt(metric, np.linalg.solve(gram, sums), shots)


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // ROWS_AT_ONCE)


def _scrambled(support: np.ndarray) -> np.ndarray:
    """Keys for an arbitrary order of the examples, which does not depend on the order that they came in."""
    return (np.abs(support[:, 0, :8].astype(np.float32)).sum(1) * 97) % 1


class _Adaptive(Head):
    stored_as, takes_numpy = np.float16, True

    def fit(self, support: np.ndarray, labels: np.ndarray) -> Fit:
        """Examples are held out of the whole fit, the choice of views included, a few of each class at a time."""
        everything, shots = np.arange(len(labels)), np.bincount(labels)
        places = places_in_class(labels, _scrambled(support))
        learnt, checkable = _fitted(support, labels, everything, places), shots[labels] > 1
        folds = min(shots.max(), 10 if len(labels) <= 500 else 4)
        scores = np.zeros((len(labels), len(shots)), np.float32)
        for fold in range(folds if checkable.any() else 0):
            is_held_out = checkable & (places % folds == fold)
            without = _fitted(support, labels, everything[~is_held_out], places)
            for part in _parts(everything[is_held_out]):
                scores[part] = _logits(without, support[part])
        sample = everything[np.lexsort((labels, places))][:ROWS_AT_ONCE]
        right = labels[sample, None] == np.arange(len(shots))
        factor = np.float32(likeliest_scale(scores[sample], right, checkable[sample], 1.0, PRIOR_WIDTH, reach=2.0))
        for part in _parts(everything):
            scores[part] = softmax(factor * scores[part])

        references = everything[places < max(1, REFERENCE_EXAMPLES // len(shots))]
        limit = distance_limits(support[references] - learnt["centre"], labels[references], places[references])
        learnt |= {"temperature": factor * learnt["temperature"], "limit": limit}
        return Fit({name: np.asarray(x, np.float32) for name, x in learnt.items()} | {"references": references}, scores)

    def logits(self, support: np.ndarray, labels: np.ndarray, learnt: Learnt, queries: Any) -> Any:
        return _logits(learnt, queries)

    def unusualness(self, support: np.ndarray, learnt: Learnt, queries: Any) -> Any:
        references = support[learnt["references"]] - learnt["centre"]
        sureness = softmax(_logits(learnt, queries)).max(1)
        # An odd image that clearly belongs to one class gets the benefit of the doubt.
        leniency = 1.09 - 0.22 * sureness * sureness
        return leniency * least_share_of_limit(queries - learnt["centre"], references, learnt["limit"])

    def directions(self, learnt: Learnt, features: np.ndarray) -> np.ndarray:
        return unit_rows(_metric_of(learnt).rows(features))

    def patch_weights(self, support: np.ndarray, labels: np.ndarray, learnt: Learnt) -> np.ndarray:
        """Those of the views that average a layer's patches, which apply to one patch as well."""
        weights = learnt["weights"].T.reshape(-1, *learnt["scale"].shape) * learnt["scale"]
        averaging = [view.quarter * (view.pooling in ("mean", "middle")) for view in VIEWS]
        return np.stack([weights[:, np.equal(averaging, quarter)].sum(1) for quarter in CELL_QUARTERS], 1)


def _declared(function: Any) -> Head:
    return _Adaptive(checked(function), reads=views)


@_declared
def adaptive(support: Float[Array, "s views d"], targets: Targets, queries: Float[Array, "q views d"]) -> Logits:
    """The features are `heads.views.views` of a network's activations."""
    metric, shots = fitted_metric(support, targets), targets.sum(0)
    return _logits(_learnt(metric, _solved(*_balanced(metric.rows(support), targets, shots)), shots), queries)
