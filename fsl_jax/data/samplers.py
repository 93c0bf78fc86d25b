"""Which rows make a batch. Each is a function of the seed and the step, so the step is the whole data state."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # Preparing data needs no JAX.
    import jax

Sampler = Callable[[int], np.ndarray]


@dataclasses.dataclass(frozen=True)
class EpisodeShape:
    way: int = 5
    shot: int = 5
    queries: int = 15  # For each class.

    @property
    def per_class(self) -> int:
        return self.shot + self.queries

    @property
    def images(self) -> int:
        return self.way * self.per_class

    @property
    def query_labels(self) -> np.ndarray:
        return np.repeat(np.arange(self.way), self.queries)

    def split[A: (np.ndarray, jax.Array)](self, rows: A) -> tuple[A, A]:
        """The supports and the queries among the rows of whole episodes, each still flat and in order."""
        classes = rows.reshape(-1, self.per_class, *rows.shape[1:])
        support, queries = classes[:, : self.shot], classes[:, self.shot :]
        return support.reshape(-1, *rows.shape[1:]), queries.reshape(-1, *rows.shape[1:])


def choose_distinct(rng: np.random.Generator, sizes: np.ndarray, count: int) -> np.ndarray:
    """For each size, `count` distinct numbers below it, in random order. This is Floyd's algorithm, on all at once."""
    chosen = np.empty((count, *sizes.shape), np.int32)
    for index in range(count):
        top = sizes - count + index
        draw = rng.integers(top + 1)
        chosen[index] = np.where((chosen[:index] == draw).any(0), top, draw)
    return rng.permuted(np.moveaxis(chosen, 0, -1), axis=-1)


class ClassIndex:
    """The positions of each class among `labels`, which number the classes from 0 with no gap."""

    def __init__(self, labels: np.ndarray) -> None:
        self.order = np.argsort(labels, kind="stable").astype(np.int32)
        self.sizes = np.bincount(labels)
        self.starts = np.cumsum(self.sizes) - self.sizes

    def episodes(self, rng: np.random.Generator, count: int, way: int, per_class: int) -> np.ndarray:
        """Positions of shape (count, way, per_class), with no class or image twice in an episode."""
        classes = choose_distinct(rng, np.full(count, len(self.sizes)), way)
        return self.order[self.starts[classes, None] + choose_distinct(rng, self.sizes[classes], per_class)]


def episode_sampler(labels: np.ndarray, shape: EpisodeShape, episodes: int, seed: tuple[int, ...]) -> Sampler:
    index = ClassIndex(labels)
    return lambda step: index.episodes(
        np.random.default_rng([*seed, step]), episodes, shape.way, shape.per_class
    ).ravel()


def shuffled_sampler(count: int, batch_size: int, seed: tuple[int, ...]) -> Sampler:
    """A new order each epoch. Its last, partial batch is left out, so that no batch holds an image twice."""

    @lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([*seed, epoch]).permutation(count)

    def sample(step: int) -> np.ndarray:
        epoch, batch = divmod(step, count // batch_size)
        return order(epoch)[batch * batch_size : (batch + 1) * batch_size]

    return sample
