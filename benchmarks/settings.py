"""A row's settings, worked out from fsl_jax's configs and defaults into plain values that both sides are given."""

import dataclasses
from typing import Any

import jax
import numpy as np
from flax import nnx

from benchmarks import rows
from benchmarks.rows import Recipe, Row
from fsl_jax.augment import Policy
from fsl_jax.data.splits import Split
from fsl_jax.models.description import Architecture
from fsl_jax.recipe.experiment import starting_model
from fsl_jax.recipe.loading import changed, load_config
from fsl_jax.recipe.stages import Stage
from fsl_jax.solvers.crop_ranker import crop_problems
from fsl_jax.tasks import Task


def training_parts(name: str, stage_name: str, changes: dict[str, Any]) -> tuple[Stage, Task, Split]:
    """A config's stage and task, with random weights in place of pretrained ones, and images in memory."""
    config = changed(load_config(name), changes)
    if config.init_from:
        config = changed(config, {"init_from": "", "model.backbone": "convnext"})
    stage, (images, labels) = Stage(config, stage_name), rows.training_images(config.model.image_size)
    split = Split("train", images, np.arange(len(images)), labels, tuple(map(str, range(rows.CLASSES))))
    return stage, stage.task(starting_model(config).encoder, rows.CLASSES), split


def recipe(name: str, stage_name: str, changes: dict[str, Any]) -> Recipe:
    stage, task, _ = training_parts(name, stage_name, changes)
    architecture = task.encoder.architecture
    return {
        "source": (name, stage_name, changes),
        "stage": stage.config.to_dict(),
        "images": stage.images_per_step,
        "backbone": architecture.backbone,
        "options": architecture.all_options(),
        "size": task.encoder.image_size,
        "features": task.encoder.feature_count,
    }


def _lasso_problems() -> dict[str, list]:
    """Those of one training batch of `mask_mixup_cifar_fs_small`."""
    stage, task, split = training_parts("mask_mixup_cifar_fs_small", "train", {})
    positions, key = stage.sampler(split)(0), stage.key(1)

    @nnx.jit
    def problems(task: Any, batch: dict[str, Any]) -> tuple[jax.Array, jax.Array]:
        inputs = task.inputs(batch, key)
        return task.for_each_episode(crop_problems, inputs, task.features(inputs.groups(), key))

    grams, correlations = map(
        np.asarray, problems(task, {"images": split.images[positions], "labels": split.labels[positions]})
    )
    return {
        "grams": grams.reshape(-1, *grams.shape[-2:]).repeat(stage.episode.way, 0).tolist(),
        "correlations": correlations.reshape(-1, grams.shape[-1]).tolist(),
    }


def resolved(row: Row, changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` are config keys, for the rows that train."""
    settings = dict(row.settings)
    if row.job == "training":
        settings["recipe"] = recipe(settings.pop("config"), settings.pop("stage"), settings.pop("changes") | changes)
    if row.job == "embed":
        settings["options"] = Architecture(settings["name"]).all_options()
    if "policy" in settings:
        settings["policy"] = dataclasses.asdict(Policy(**settings["policy"]))
    return _lasso_problems() if row.job == "lasso_paths" else settings
