"""fsl_jax's side of each row, through the code that its commands run."""

import itertools
import os
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from benchmarks import rows
from benchmarks.rows import Job
from fsl_jax import losses
from fsl_jax.augment import Policy, augment
from fsl_jax.data.dataset import open_dataset
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.fewshot.embedding import Features, embed_rows
from fsl_jax.fewshot.episodes import draw_episodes, score
from fsl_jax.heads import HEADS
from fsl_jax.models.encoder import Card, Encoder
from fsl_jax.recipe import recipe, stage
from fsl_jax.recipe.stages import Stage
from fsl_jax.sharding import data_mesh
from fsl_jax.solvers import lasso_entry_points
from fsl_jax.training.step import initial_state, make_step

VIEWS = dict(crop_area=0.2, flip=0.5, jitter=0.8, grey=0.2)


def _step(settings: ConfigDict, backbone: str, size: int) -> Job:
    built, mesh = Stage(recipe(train=settings), "train"), data_mesh(jax.devices()[:1])
    task, optimizer = (
        built.task(Encoder(Card(backbone, size), rngs=nnx.Rngs(0)), 64),
        built.optimizer.build(settings.steps),
    )
    step, count = make_step(task, optimizer, settings.steps, mesh), built.images_per_step
    state = initial_state(task, optimizer, jax.random.key(0), mesh)
    inputs = jax.device_put(
        ({"images": rows.random_images(count, size), "labels": np.zeros(count, np.int32)}, np.zeros(1, np.int32))
    )

    def job() -> int:
        nonlocal state
        state = jax.block_until_ready(step(state, *inputs))[0]
        return count

    return job


def episodic_step(backbone: str, size: int, **episode: int) -> Job:
    towers = {"support_depths": (3, 3, 27, 3)} if backbone == "dual" else {}
    optimizer = dict(name="sgd", learning_rate=1e-4)
    settings = stage("prototypical", steps=10**6, batch_size=1, episode=episode, optimizer=optimizer, **towers)
    return _step(settings, "convnext" if towers else backbone, size)


def ssl_step(method: str, size: int, batch: int) -> Job:
    options = dict(method=dict(projector=rows.PROJECTOR), optimizer=dict(name="sgd", learning_rate=1e-5), augment=VIEWS)
    return _step(stage(method, steps=10**6, batch_size=batch, **options), "resnet12", size)


def _call(count: int, function: Any, *arguments: Any) -> Job:
    compiled, on_device = jax.jit(function), jax.device_put(arguments)
    return lambda: (jax.block_until_ready(compiled(*on_device)), count)[1]


def embed(backbone: str, size: int, count: int) -> Job:
    encoder, images = Encoder(Card(backbone, size), rngs=nnx.Rngs(0)), rows.random_images(count, size)
    return lambda: len(embed_rows(encoder, images, np.arange(count)))


def views(size: int, count: int) -> Job:
    make = partial(augment, policy=Policy(**VIEWS), size=size, views=2)  # type: ignore[arg-type]
    return _call(128, make, jax.random.key(0), rows.random_images(128, size))


def loss(name: str, batch: int, width: int) -> Job:
    pair = np.random.default_rng(0).standard_normal((2, batch, width), np.float32)
    return _call(1, jax.value_and_grad(getattr(losses, name), (0, 1)), *pair)


def lasso_paths(count: int) -> Job:
    return _call(count, jax.vmap(lasso_entry_points), *rows.lasso_problems(count))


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
    HEADS["timed"] = partial(HEADS[name], **rows.HEAD_SETTINGS.get(name, {}))

    def job() -> int:
        episodes = draw_episodes(labels, EpisodeShape(5, 1, 15), int(os.environ["BENCHMARK_EPISODES"]), 0)
        return len(score(Features(features, features), episodes, "timed").predictions)

    return job
