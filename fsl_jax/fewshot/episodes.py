"""Seeded episodes: of one shape, or of Meta-Dataset's varying ways and shots."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from fsl_jax.data.samplers import ClassIndex, EpisodeShape

PADDING = -1
# Meta-Dataset's limits (Triantafillou et al. 2020, section 3.2).
FEWEST_WAYS, MOST_WAYS, MOST_QUERIES, MOST_SHOTS, MOST_SUPPORTS = 5, 50, 10, 100, 500


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Positions in a split. Supports are ordered by class, and `answers` numbers each query's class in that order.

    Without a `shape`, each has its own, and the rows end in `PADDING`.
    """

    shape: EpisodeShape | None
    support: np.ndarray  # (episodes, way × shot)
    queries: np.ndarray  # (episodes, way × queries)
    answers: np.ndarray
    classes: np.ndarray  # (episodes, way)
    labels: np.ndarray  # The whole split's.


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
    support = positions[..., : shape.shot]
    return Episodes(shape, support.reshape(count, -1), queries, chosen // most, labels[support[..., 0]], labels)


def draw_varied_episodes(labels: np.ndarray, count: int, seed: int) -> Episodes:
    """By Meta-Dataset's rules for a set without a hierarchy of classes."""
    rng, index = np.random.default_rng([seed, 0, 0]), ClassIndex(labels)
    episodes = []
    for _ in range(count):
        way = rng.integers(FEWEST_WAYS, min(MOST_WAYS, len(index.sizes)) + 1)
        classes = rng.permutation(len(index.sizes))[:way]
        sizes = index.sizes[classes]
        queries = min(MOST_QUERIES, int(sizes.min()) // 2)
        total = min(MOST_SUPPORTS, np.ceil((1 - rng.random()) * np.minimum(MOST_SHOTS, sizes - queries)).sum())
        shares = sizes * np.exp(rng.uniform(np.log(0.5), np.log(2), way))
        shots = np.minimum(np.floor(shares / shares.sum() * (total - way)) + 1, sizes - queries).astype(int)
        members = [index.order[index.starts[label] + rng.permutation(index.sizes[label])] for label in classes]
        support = np.concatenate([rows[queries : queries + shot] for rows, shot in zip(members, shots, strict=True)])
        asked = np.concatenate([rows[:queries] for rows in members])
        episodes.append((support, asked, np.arange(way).repeat(queries), classes))
    support, asked, answers, classes = map(padded_rows, zip(*episodes, strict=True))
    return Episodes(None, support, asked, answers, classes, labels)


def padded_rows(rows: Sequence[np.ndarray]) -> np.ndarray:
    width = max(map(len, rows))
    return np.stack([np.pad(row, (0, width - len(row)), constant_values=PADDING) for row in rows])
