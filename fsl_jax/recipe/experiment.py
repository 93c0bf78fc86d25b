"""A config's model, data and stages, opened and checked against each other before anything is trained."""

import dataclasses
import math

import jax
import numpy as np
from flax import nnx
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from fsl_jax.data.dataset import Dataset
from fsl_jax.data.splits import Split
from fsl_jax.errors import UserError
from fsl_jax.fewshot.evaluation import Protocol
from fsl_jax.hosts import wait_for_all_hosts
from fsl_jax.models.description import Architecture, Preprocessing
from fsl_jax.models.encoder import Encoder, Model
from fsl_jax.models.storage import open_model
from fsl_jax.ops import settled_precision
from fsl_jax.recipe.run_data import dataset_of
from fsl_jax.recipe.stages import Stage
from fsl_jax.tasks import Task


def starting_model(config: ConfigDict) -> Model:
    model, precision = config.model, settled_precision(config.precision)
    if precision == "int8":
        raise UserError("int8 has no gradients. Train in another precision.")
    if not config.init_from:
        architecture, rngs = Architecture(model.backbone, model.options.to_dict()), nnx.Rngs(config.seed)
        return Model(Encoder(architecture, Preprocessing(model.image_size), precision=precision, rngs=rngs))
    encoder, head = open_model(config.init_from, image_size=model.image_size, precision=precision)
    # The weights fix the architecture. Of the config's options, only those for regularisation can still apply.
    known = encoder.architecture.all_options()
    drops = {name: value for name, value in model.options.items() if name.startswith("drop_") and name in known}
    return Model(encoder.rebuilt(encoder.architecture.with_options(**drops)) if drops else encoder, head)


def abstract_tasks(stages: list[Stage], encoder: Encoder, classes: int) -> list[Task]:
    """Each stage's task with shapes in place of arrays. Building them finds what would fail when the stage begins."""
    tasks = []
    for stage in stages:
        tasks.append(nnx.eval_shape(lambda encoder, stage=stage: stage.task(encoder, classes), encoder))
        tasks[-1].groups_by_parameter()  # It checks what the stage freezes.
        encoder = tasks[-1].product().encoder
    return tasks


def stored_side(stages: list[Stage], image_size: int) -> int:
    return max((stage.stored_side(image_size) for stage in stages), default=image_size)


def _require_same_on_all_hosts(dataset: Dataset) -> None:
    wait_for_all_hosts("data prepared")
    fingerprints = multihost_utils.process_allgather(np.frombuffer(dataset.fingerprint.encode(), np.uint8))
    if (fingerprints != fingerprints[0]).any():
        raise UserError("The hosts hold different copies of the data. Give them all the same files.")


class Experiment:
    def __init__(self, config: ConfigDict, devices: int, trained_on: str | None = None) -> None:
        """`trained_on` is the fingerprint of the data of the run that is being continued."""
        if min(config.seed, config.data.split_seed) < 0:
            raise UserError("A seed cannot be negative.")
        self.config = config
        self.stages = [Stage(config, name) for name in config.stages]
        for stage in self.stages:
            stage.require_divisible(devices)
        self.test_protocol = Protocol(**{key: value for key, value in config.eval.items() if key != "every_stage"})
        self.val_protocol = dataclasses.replace(
            self.test_protocol, **config.validation, heads=(), distortion="none", imbalance=0.0
        )
        self.start = starting_model(config)
        self.dataset = dataset_of(
            config.data.to_dict(), stored_side(self.stages, self.start.encoder.image_size), trained_on
        )

        if jax.process_count() > 1:
            _require_same_on_all_hosts(self.dataset)

        splits = self.dataset.splits
        self.train = {stage.name: stage.images_of(splits["train"]) for stage in self.stages}
        # Unlabelled images can be trained on, but nothing can be measured on them.
        self.val = self.val_protocol.images_of(splits["val"], "eval") if self.dataset.labelled else None
        self.test = self.test_protocol.images_of(splits["test"], "eval") if self.dataset.labelled else None
        self.probe = self._probe_images(splits["train"]) if config.probe.enabled else None
        abstract_tasks(self.stages, self.start.encoder, len(splits["train"].classes))

    def _probe_images(self, train: Split) -> tuple[Split, Split]:
        probe = self.config.probe
        labelled, held_out = train.portion(*probe.labelled), train.portion(*probe.held_out)
        if len(labelled.classes) < 2 or not held_out:
            raise UserError("The probe's slices hold too few images. Widen probe.labelled and probe.held_out.")
        if any(set(held_out.rows) & set(used.rows) for used in (labelled, *self.train.values())):
            raise UserError("probe.held_out overlaps images that are trained on. Narrow each stage's portion.")
        return labelled, held_out.at_most(math.ceil(probe.images / len(held_out.classes)))
