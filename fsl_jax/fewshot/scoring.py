"""Scoring thousands of episodes, in batches, on features that were embedded once."""

import dataclasses
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fsl_jax import ops
from fsl_jax.console import progress_bar
from fsl_jax.errors import UserError
from fsl_jax.fewshot.embedding import Features
from fsl_jax.fewshot.episodes import PADDING, Episodes, padded_rows
from fsl_jax.fewshot.gram import Gram, gram_pays
from fsl_jax.fewshot.intervals import class_influences, mean_and_interval, over_classes
from fsl_jax.fewshot.rates import rate
from fsl_jax.heads import Head, find_head

VARIED = "varied"


@dataclasses.dataclass(frozen=True)
class Score:
    episodes: Episodes
    head: str
    transductive: bool
    predictions: np.ndarray

    @cached_property
    def accuracies(self) -> np.ndarray:
        """Each episode's, in percent."""
        answers = self.episodes.answers
        return 100 * (self.predictions == answers).mean(1, where=answers != PADDING)

    @cached_property
    def influences(self) -> np.ndarray:
        episodes = self.episodes
        asked = episodes.answers != PADDING
        weights = asked / asked.sum(1, keepdims=True) / len(asked)
        guesses = np.take_along_axis(episodes.classes, self.predictions, 1)
        return class_influences(episodes.labels[episodes.queries[asked]], guesses[asked], weights[asked])

    def summary(self) -> dict[str, Any]:
        (accuracy, interval), shape = mean_and_interval(self.accuracies), self.episodes.shape
        # Classes that happen to agree, as when all are right, prove no more than their images do.
        of_images = rate(accuracy / 100, len(self.episodes.labels))
        least = round(100 * max(of_images.value - of_images.low, of_images.high - of_images.value), 3)
        return {
            "way": shape.way if shape else VARIED,
            "shot": shape.shot if shape else VARIED,
            "head": self.head,
            "transductive": self.transductive,
            "episodes": len(self.predictions),
            "accuracy": accuracy,
            "ci95": interval,
            "new_data_ci95": max(over_classes(self.influences), least, interval),
        }


@partial(jax.jit, static_argnames=("head", "way", "has_centre"))
def _predict(source: Features | Gram, support: Array, queries: Array, head: Head, way: int, has_centre: bool) -> Array:
    def one_episode(support: Array, targets: Array, queries: Array) -> Array:
        if isinstance(source, Gram):
            support, queries, centre = source.episode(support, queries)
            return head.episode(support, targets, queries, centre if has_centre else None)
        take = partial(jnp.take, axis=0, mode="clip")
        return head.episode(take(source.support, support), targets, take(source.query, queries), source.base_mean)

    # A copy for each episode keeps every product a batched one, which needs no transposes.
    targets = jnp.tile(jnp.repeat(jnp.eye(way), support.shape[1] // way, axis=0), (len(support), 1, 1))
    with jax.default_matmul_precision("highest"):
        logits = jax.vmap(one_episode)(support, targets, queries)
    _require_logits(logits.shape[1:], queries.shape[1], way)
    return logits.argmax(-1)


def _require_logits(shape: tuple[int, ...], queries: int, way: int) -> None:
    if shape != (queries, way):
        raise UserError(f"A head must give a logit for each query and class, {(queries, way)}, but gave {shape}.")


class Scorer:
    """Features that are placed on the device once, for any heads and episodes."""

    def __init__(self, features: Features) -> None:
        self.features = features

    @cached_property
    def _placed(self) -> Features:
        support, query, _ = self.features
        placed = jax.device_put(query)
        return self.features._replace(query=placed, support=placed if support is query else jax.device_put(support))

    @cached_property
    def _gram(self) -> Gram:
        return Gram.of(self.features.query, self.features.base_mean)

    def score(self, episodes: Episodes, name: str, head: Head | None = None) -> Score:
        head = head or find_head(name)
        predict = self._in_batches if episodes.shape and head.can_be_traced else self._one_by_one
        return Score(episodes, name, head.transductive, predict(episodes, head))

    def _in_batches(self, episodes: Episodes, head: Head) -> np.ndarray:
        (support, query, centre), shape, count = self.features, episodes.shape, len(episodes.support)
        assert shape
        by_products = head.needs_only_products and support is query and gram_pays(query, shape, count)
        width = shape.way * shape.shot * 4 if by_products else max(query[0].size, shape.images)
        size = min(1024, max(1, ops.episode_values_at_once() // (shape.images * width)))
        source = self._gram if by_products else self._placed

        def launch(batch: np.ndarray) -> Array:
            return _predict(
                source, episodes.support[batch], episodes.queries[batch], head, shape.way, centre is not None
            )

        batches = np.resize(np.arange(count), (-(-count // size), size))
        # Others run from one thread: two of XLA:CPU's batched solves at once wait for each other for ever.
        launching = ops.overlapped if head.needs_only_products else map
        return np.concatenate(list(launching(launch, batches)))[:count]

    def _one_by_one(self, episodes: Episodes, head: Head) -> np.ndarray:
        features, predictions = self.features, []
        with progress_bar() as bar:
            job = bar.add_task("Scoring", total=len(episodes.support), status="episodes")
            for rows in zip(episodes.support, episodes.queries, episodes.classes, strict=True):
                support, queries, classes = (row[row != PADDING] for row in rows)
                targets = (episodes.labels[support, None] == classes).astype(np.float32)
                logits = head.alone(features.support[support], targets, features.query[queries], features.base_mean)
                _require_logits(logits.shape, len(queries), len(classes))
                predictions.append(logits.argmax(1))
                bar.advance(job)
        return padded_rows(predictions)
