"""A head: a function of one episode, with the traits that tell every command how to use it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fsl_jax import activations
from fsl_jax.activations import Readout
from fsl_jax.heads.calibration import likeliest_scale, softmax
from fsl_jax.heads.metric import unit_rows

# Examples are held out in this many groups, so up to this many are held out one at a time.
MOST_FOLDS = 64
# A transductive head needs several queries at once.
TRANSDUCTIVE_FOLDS = 5
# The spread of calibrated logits that is expected before any example has been held out.
USUAL_SPREAD = 2.0
SUPPORTS_AT_ONCE = 512

type Learnt = dict[str, np.ndarray]


class Fit(NamedTuple):
    """What a head has learnt from a classifier's examples, and each example's probabilities when it is held out."""

    learnt: Learnt
    held_out: np.ndarray


class Head:
    """`function(support, targets, queries)` gives an episode's logits. See `head` for the traits."""

    stored_as: type = np.float32  # The type of a classifier's examples' features.
    takes_numpy = False  # Then an episode of a new shape needs no compiling.
    can_be_traced = True

    def __init__(
        self,
        function: Callable[..., Array],
        *,
        transductive: bool = False,
        needs_centre: bool = False,
        needs_patches: bool = False,
        needs_only_products: bool = False,
        reads: Readout | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.transductive, self.needs_centre = function, transductive, needs_centre
        self.needs_only_products = needs_only_products
        self.reads = reads or (activations.patches if needs_patches else activations.pooled)

    def __call__(self, *arrays: Any, **settings: Any) -> Array:
        return self.function(*arrays, **settings)

    def episode(self, support: Array, targets: Array, queries: Array, centre: Any = None) -> Array:
        """`centre` is the training classes' mean feature. Where they are not at hand, the supports' stands in."""
        if not self.needs_centre:
            return self(support, targets, queries)
        return self(support, targets, queries, centre=support.mean(0) if centre is None else centre)

    def alone(self, support: np.ndarray, targets: np.ndarray, queries: np.ndarray, centre: Any = None) -> np.ndarray:
        """The logits of one episode, whose shape may never recur."""
        centres = {"centre": support.mean(0) if centre is None else centre} if self.needs_centre else {}
        if self.takes_numpy:
            unchecked = inspect.unwrap(self.function) if self.can_be_traced else self.function
            return np.asarray(unchecked(support, targets, queries, **centres))
        if self.needs_only_products:  # Supports of no class change none of its answers, and so few shapes serve.
            support, targets = (np.pad(x, ((0, -len(x) % SUPPORTS_AT_ONCE), (0, 0))) for x in (support, targets))
        return np.asarray(_episode(self, support, targets, queries, centres.get("centre")))

    def fit(self, support: np.ndarray, labels: np.ndarray) -> Fit:
        """`labels` numbers the classes from 0. What is learnt here is the logits' scale."""
        way, checkable = int(labels.max()) + 1, np.bincount(labels)[labels] > 1
        # A class's only example is scored with itself among the supports, which tells only how widely logits spread.
        scores = np.empty((len(labels), way))
        if not checkable.all():
            scores[~checkable] = _scores(self, way, support, labels, support[~checkable])
        # In order of class, so that no fold takes the whole of one.
        rows = np.flatnonzero(checkable)[np.argsort(labels[checkable], kind="stable")]
        folds = min(len(rows), TRANSDUCTIVE_FOLDS if self.transductive else MOST_FOLDS)
        for first in range(folds):
            fold = rows[first::folds]
            scores[fold] = _scores(self, way, np.delete(support, fold, 0), np.delete(labels, fold), support[fold])
        spread = np.ma.masked_invalid(scores).std(1).mean()
        prior = USUAL_SPREAD / spread if spread > 0 else 1.0
        scale = likeliest_scale(scores, np.eye(way)[labels], checkable, prior, prior_width=1.0, reach=4.0)
        return Fit({"scale": np.asarray(scale, np.float32)}, softmax(scale * scores))

    def logits(self, support: np.ndarray, labels: np.ndarray, learnt: Learnt, queries: Any) -> Any:
        """Calibrated, from what `fit` learnt. It can be traced in `queries`."""
        return learnt["scale"] * _scores(self, int(labels.max()) + 1, support, labels, queries)

    def unusualness(self, support: np.ndarray, learnt: Learnt, queries: Any) -> Any:
        """Above 1 for a query that looks like none of the classes. None from a head that cannot tell."""
        return None

    def directions(self, learnt: Learnt, features: np.ndarray) -> np.ndarray:
        """Unit vectors, whose inner products say how alike two images are."""
        return unit_rows(features.reshape(len(features), -1))

    def patch_weights(self, support: np.ndarray, labels: np.ndarray, learnt: Learnt) -> np.ndarray:
        """For each class and each layer of `views.cells`, the direction in which a patch speaks for it."""
        features = support.reshape(len(support), -1, support.shape[-1]).mean(1)
        means = np.stack([features[labels == label].mean(0) for label in range(labels.max() + 1)])
        return np.stack([np.zeros_like(means), means], 1)


@functools.partial(jax.jit, static_argnums=0)
def _episode(head: Head, support: Array, targets: Array, queries: Array, centre: Any = None) -> Array:
    with jax.default_matmul_precision("highest"):
        return head.episode(jnp.asarray(support), jnp.asarray(targets), jnp.asarray(queries), centre)


def _scores(head: Head, way: int, support: np.ndarray, labels: np.ndarray, queries: Any) -> Any:
    targets = (labels[:, None] == np.arange(way)).astype(np.float32)
    return _episode(head, support, targets, queries) if head.can_be_traced else head.alone(support, targets, queries)


def head(**traits: Any) -> Callable[[Callable[..., Array]], Head]:
    """Declares a function of one episode as a head.

    A `transductive` head's answer for a query depends on the other queries. One that `needs_centre` is given the
    training classes' mean feature as `centre`. With `needs_patches`, an image's features are (positions, channels)
    and not its pooled vector; `reads` takes any others from the network's activations. One that `needs_only_products`
    is inductive, solves no linear system, ignores supports of no class, and sees features only through inner products.
    """
    return functools.partial(Head, **traits)


@functools.cache
def tried(function: Callable[..., Array]) -> Head:
    """A plain function as a head. It declares nothing, so a small episode shows what it takes and does."""
    support, queries, others = np.random.default_rng(0).random((3, 20, 32), np.float32)
    labels, parameters = np.arange(20) // 4, inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    found = Head(function, needs_centre="centre" in parameters or takes_any)
    try:
        jax.eval_shape(found.episode, support, np.eye(5, dtype=np.float32)[labels], queries)
    except Exception:  # It is written for NumPy or another library. A real fault shows again below.
        found.can_be_traced, found.takes_numpy = False, True
    first, second = (
        jax.nn.log_softmax(_scores(found, 5, support, labels, np.concatenate([queries[:5], rest[5:]]))[:5] * 1.0)
        for rest in (queries, others**4)
    )
    found.transductive = not np.allclose(first, second, rtol=1e-4, atol=1e-6, equal_nan=True)
    return found
