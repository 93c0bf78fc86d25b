"""From one stage of a config to its task, its batches and its trained encoder."""

import dataclasses
import math
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import nnx
from jax.sharding import Mesh
from ml_collections import ConfigDict

from fsl_jax import plugins
from fsl_jax.arrays import named_arrays
from fsl_jax.augment import Policy
from fsl_jax.data.feed import batches, is_resident
from fsl_jax.data.samplers import EpisodeShape, Sampler, episode_sampler, shuffled_sampler
from fsl_jax.data.splits import Split
from fsl_jax.errors import UserError, look_up
from fsl_jax.fewshot.evidence import COLUMNS, picture_row
from fsl_jax.models.encoder import Encoder
from fsl_jax.ops import fitted_mesh, steps_at_once
from fsl_jax.sharding import gathered
from fsl_jax.tasks import TASKS, Setup, Task
from fsl_jax.training.loop import Plan, train
from fsl_jax.training.metrics import MetricsLog
from fsl_jax.training.optimizers import Optimizer

COUNTS = ("steps", "batch_size", "log_every", "checkpoint_every", "validate_every", "micro_batches")
# Each CPU device copies and updates every parameter. That pays only while it has a pixel for this many of them.
PARAMETERS_A_PIXEL = 64


class Stage:
    """A stage's settings, checked. Building one needs neither data nor weights."""

    def __init__(self, config: ConfigDict, name: str) -> None:
        if not isinstance(config.get(name), ConfigDict) or "task" not in config[name]:
            raise UserError(f"stages names '{name}', but the config has no such stage.")
        self.name, self.config = name, config[name]
        self.seed = (config.seed, *name.encode())
        self.kind = plugins.find(TASKS, self.config.task, "task")
        self.options = self.config.method.to_dict()
        self.episode = EpisodeShape(**self.config.get("episode", {}))
        counts = {key: self.config[key] for key in COUNTS}
        counts |= {f"episode.{key}": count for key, count in vars(self.episode).items()}
        for key, count in counts.items():
            if count < 1:
                raise UserError(f"{name}.{key} must be at least 1, not {count}.")
        look_up(dict.fromkeys(["best", "last"]), self.config.keep, f"{name}.keep")
        self.policy, self.optimizer = Policy(**self.config.augment), Optimizer(**self.config.optimizer)
        self.plan = Plan(**{field.name: self.config[field.name] for field in dataclasses.fields(Plan)})
        self.images_per_step = self.config.batch_size * (self.episode.images if self.kind.episodic else 1)

    def stored_side(self, image_size: int) -> int:
        """Enough pixels that the smallest crop is not enlarged."""
        view_size = self.config.view_size or image_size
        crops = (image_size, 1.0), (view_size, self.policy.crop_area), self.kind.own_crops(self.options, view_size)
        return max(math.ceil(side / math.sqrt(max(0.08, area))) for side, area in crops)

    def require_divisible(self, devices: int) -> None:
        if self.images_per_step % devices:
            multiple = devices // math.gcd(devices, self.images_per_step // self.config.batch_size)
            raise UserError(
                f"The {self.images_per_step} images of a {self.name} batch do not divide among {devices} devices. "
                f"Make {self.name}.batch_size a multiple of {multiple}."
            )

    def mesh(self, task: Task) -> Mesh:
        pixels = self.images_per_step * task.view_size**2
        parameters = sum(array.size for array in named_arrays(task).values())
        return fitted_mesh(self.images_per_step, PARAMETERS_A_PIXEL * pixels / parameters)

    def steps_at_once(self, task: Task, split: Split, mesh: Mesh, placement: str) -> int:
        pixels = self.images_per_step * task.view_size**2 // mesh.size
        return steps_at_once(pixels) if is_resident(split, mesh, placement) else 1

    def images_of(self, split: Split) -> Split:
        """The stage's training images, checked to be enough."""
        if self.kind.needs_labels and split.classes == ("",):
            raise UserError(f"The {self.name} stage needs labels, but the images are not in class folders.")
        split = split.portion(*self.config.portion)
        if self.kind.episodic:
            split.require_episodes(self.episode, f"{self.name}.episode")
        elif len(split) < self.images_per_step:
            raise UserError(
                f"{self.name}.batch_size is {self.images_per_step}, but there are only {len(split)} training images. "
                "Lower it, or add images."
            )
        return split

    def sampler(self, split: Split) -> Sampler:
        if self.kind.episodic:
            return episode_sampler(split.labels, self.episode, self.config.batch_size, self.seed)
        return shuffled_sampler(len(split), self.images_per_step, self.seed)

    def key(self, purpose: int) -> jax.Array:
        return jax.random.key(np.random.default_rng([*self.seed, purpose]).integers(2**31))

    def task(self, encoder: Encoder, classes: int) -> Task:
        """The stage's task, around a copy of `encoder`."""
        rngs, config = nnx.Rngs(self.key(0)), self.config
        setup = Setup(
            self.policy,
            classes,
            self.episode,
            remat=config.remat,
            micro_batches=config.micro_batches,
            query_depths=tuple(config.query_depths),
            support_depths=tuple(config.support_depths),
            view_size=config.view_size,
            frozen=tuple(config.frozen),
        )
        return self.kind(self.kind.adopt(nnx.clone(encoder), setup, rngs), setup, **self.options, rngs=rngs)

    def pictures(self, task: Task, split: Split) -> dict[str, np.ndarray]:
        """The task's own pictures of some training images."""
        positions = self.sampler(split)(0)[: self.episode.images if self.kind.episodic else COLUMNS]
        batch = {"images": split.images[split.rows[positions]], "labels": split.labels[positions]}
        # Ordered, because `jit` would sort a plain dictionary by title.
        rows = jax.jit(lambda task, batch, key: OrderedDict(task.pictures(batch, key)))(task, batch, self.key(2))
        return {title: picture_row(images) for title, images in gathered(rows).items()}


def train_stage(
    stage: Stage,
    task: Task,
    split: Split,
    validate: Callable[[Task, int], dict[str, Any]],
    *,
    run: epath.Path,
    offset: int,
    placement: str,
) -> Task:
    mesh = stage.mesh(task)
    return train(
        task,
        stage.optimizer,
        partial(batches, split, stage.sampler(split), mesh=mesh, placement=placement),
        stage.plan,
        validate=validate,
        validate_first=offset == 0,
        key=stage.key(1),
        mesh=mesh,
        folder=run / "stages" / stage.name,
        log=MetricsLog(run, stage.name, offset),
        steps_at_once=stage.steps_at_once(task, split, mesh, placement),
    )
