"""Scoring thousands of seeded episodes, in batches, on features that were embedded once."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fsl_jax import ops
from fsl_jax.data.samplers import ClassIndex, EpisodeShape
from fsl_jax.fewshot.embedding import Features
from fsl_jax.heads import Head, find_head


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Positions in a split. Supports are ordered by class, and `answers` numbers each query's class in that order."""

    shape: EpisodeShape
    support: np.ndarray  # (episodes, way × shot)
    queries: np.ndarray  # (episodes, way × queries)
    answers: np.ndarray


def draw_episodes(labels: np.ndarray, shape: EpisodeShape, count: int, seed: int, imbalance: float = 0.0) -> Episodes:
    """The same labels, shape, count and seed give the same episodes, whatever the model.

    With `imbalance`, the classes' shares of the queries follow a Dirichlet law of concentration 1 / `imbalance`
    (Veilleux et al. 2021 use 2), cut off at the images that the smallest class has to spare.
    """
    rng, index = np.random.default_rng([seed, shape.way, shape.shot]), ClassIndex(labels)
    total = shape.way * shape.queries
    most = min(total, int(index.sizes.min()) - shape.shot) if imbalance else shape.queries
    positions = index.episodes(rng, count, shape.way, shape.shot + most)
    # Each class's candidates arrive at its own rate, and the first to arrive become the queries.
    chosen = np.broadcast_to(np.arange(total), (count, total))
    if imbalance:
        rates = rng.gamma(1 / imbalance, size=(count, shape.way, 1)) + 1e-12
        arrivals = rng.exponential(size=(count, shape.way, most)).cumsum(-1) / rates
        chosen = np.argpartition(arrivals.reshape(count, -1), total - 1)[:, :total]
    queries = np.take_along_axis(positions[..., shape.shot :].reshape(count, -1), chosen, 1)
    return Episodes(shape, positions[..., : shape.shot].reshape(count, -1), queries, chosen // most)


def mean_and_interval(values: np.ndarray) -> tuple[float, float]:
    """The mean, and the half-width of its 95% confidence interval."""
    deviation = values.std(ddof=1) if len(values) > 1 else 0.0
    return round(float(values.mean()), 3), round(float(1.96 * deviation / np.sqrt(len(values))), 3)


@dataclasses.dataclass(frozen=True)
class Score:
    episodes: Episodes
    head: str
    transductive: bool
    predictions: np.ndarray

    @property
    def accuracies(self) -> np.ndarray:
        """Each episode's, in percent."""
        return 100 * (self.predictions == self.episodes.answers).mean(1)

    def summary(self) -> dict[str, Any]:
        accuracy, interval = mean_and_interval(self.accuracies)
        return {
            "way": self.episodes.shape.way,
            "shot": self.episodes.shape.shot,
            "head": self.head,
            "transductive": self.transductive,
            "episodes": len(self.predictions),
            "accuracy": accuracy,
            "ci95": interval,
        }


@partial(jax.jit, static_argnames=("head", "way"))
def _predict(features: Features, support: Array, queries: Array, head: Head, way: int) -> Array:
    # A copy for each episode keeps every product a batched one, which needs no transposes.
    targets = jnp.tile(jnp.repeat(jnp.eye(way), support.shape[1] // way, axis=0), (len(support), 1, 1))
    take = partial(jnp.take, axis=0, mode="clip")
    one_episode = partial(head.episode, centre=features.base_mean)
    with jax.default_matmul_precision("highest"):
        logits = jax.vmap(one_episode)(take(features.support, support), targets, take(features.query, queries))
    return logits.argmax(-1)


def score(features: Features, episodes: Episodes, head_name: str) -> Score:
    head = find_head(head_name)
    count, images = len(episodes.support), episodes.shape.images
    episode_values = images * max(features.query[0].size, images)
    size = min(1024, max(1, ops.episode_values_at_once() // episode_values))
    query = jax.device_put(features.query)
    on_device = features._replace(
        query=query, support=query if features.support is features.query else jax.device_put(features.support)
    )
    batches = np.resize(np.arange(count), (-(-count // size), size))
    # From one thread: two of XLA:CPU's batched solves at once each wait for the other's workers, for ever.
    predictions = [
        _predict(on_device, episodes.support[batch], episodes.queries[batch], head, episodes.shape.way)
        for batch in batches
    ]
    return Score(episodes, head_name, head.transductive, np.concatenate(predictions)[:count])
