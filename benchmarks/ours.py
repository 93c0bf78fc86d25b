"""fsl_jax's side of each row, through the code that its commands run."""

import itertools
import math
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from benchmarks import rows
from benchmarks.rows import Job, Recipe
from benchmarks.settings import training_parts
from fsl_jax import losses
from fsl_jax.augment import Policy, augment
from fsl_jax.data.dataset import open_dataset
from fsl_jax.data.feed import batches
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.fewshot.embedding import Features, embed_rows
from fsl_jax.fewshot.episodes import draw_episodes
from fsl_jax.fewshot.scoring import Scorer
from fsl_jax.heads import HEADS, Head
from fsl_jax.models.description import Architecture, Preprocessing
from fsl_jax.models.encoder import Encoder
from fsl_jax.ops import fitted_mesh
from fsl_jax.sharding import by_rows
from fsl_jax.solvers import lasso_entry_points
from fsl_jax.training.step import Program


def training(recipe: Recipe, whole_loop: bool, steps: int) -> Job:
    stage, task, split = training_parts(*recipe["source"])
    mesh = stage.mesh(task)
    program = Program(task, stage.optimizer, stage.plan.steps, mesh)
    state = program.initial_state(task, stage.key(1))
    at_once = math.gcd(steps, stage.steps_at_once(task, split, mesh, "auto")) if whole_loop else 1
    spans = [range(start, start + at_once) for start in range(0, 10**5, at_once)]
    take = program.step if at_once == 1 else program.several_steps
    feed: Iterator[Any] = batches(split, stage.sampler(split), spans, mesh)
    feed = feed if whole_loop else itertools.repeat(next(feed))
    stop = jax.device_put(np.zeros(mesh.size, np.int32), by_rows(mesh))

    def job() -> int:
        nonlocal state
        for batch in itertools.islice(feed, steps // at_once):
            state = take(state, batch, stop)[0]
        jax.block_until_ready(state)
        return steps * stage.images_per_step

    return job


def _call(count: int, function: Any, *arguments: Any) -> Job:
    compiled, on_device = jax.jit(function), jax.device_put(arguments)
    return lambda: (jax.block_until_ready(compiled(*on_device)), count)[1]


def embed(name: str, options: dict[str, Any], size: int, count: int) -> Job:
    encoder = Encoder(Architecture(name, options), Preprocessing(size), rngs=nnx.Rngs(0))
    images = rows.random_images(count, size)
    return lambda: len(embed_rows(encoder, images, np.arange(count)))


def views(policy: dict[str, Any], size: int, count: int) -> Job:
    """Over the devices, as in a training step."""
    images = jax.device_put(rows.random_images(128, size), by_rows(fitted_mesh(128, 128)))
    make = partial(augment, policy=Policy(**policy), size=size, views=2)
    return _call(128, make, jax.random.key(0), images)


kornia_views = views


def loss(name: str, batch: int, width: int) -> Job:
    pair = np.random.default_rng(0).standard_normal((2, batch, width), np.float32)
    return _call(1, jax.value_and_grad(getattr(losses, name), (0, 1)), *pair)


def lasso_paths(grams: list, correlations: list) -> Job:
    return _call(len(grams), jax.vmap(lasso_entry_points), np.array(grams), np.array(correlations))


def prepare(count: int, size: int) -> Job:
    scratch, attempts = Path(os.environ["BENCHMARK_SCRATCH"]), itertools.count()
    (scratch / "photos").mkdir()
    rows.write_photos(str(scratch / "photos"), count)

    def job() -> int:
        os.environ["FSL_JAX_CACHE"] = str(scratch / f"cache{next(attempts)}")
        return len(open_dataset("folder", str(scratch / "photos"), side=size).store.labels)

    return job


def head(name: str) -> Job:
    features, labels = rows.clustered_features()
    timed = Head(partial(HEADS[name], **settings)) if (settings := rows.HEAD_SETTINGS.get(name)) else HEADS[name]
    scorer = Scorer(Features(features, features))  # Its first call works out any products.

    def job() -> int:
        episodes = draw_episodes(labels, EpisodeShape(5, 1, 15), 10_000, 0)
        return len(scorer.score(episodes, name, timed).predictions)

    return job
