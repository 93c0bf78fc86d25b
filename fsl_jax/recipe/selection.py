"""Choosing, on the validation classes, which of a stage's weights are passed on."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from etils import epath

from fsl_jax.data.splits import Split
from fsl_jax.fewshot.embedding import embed_split
from fsl_jax.fewshot.evaluation import Protocol
from fsl_jax.fewshot.scoring import Score
from fsl_jax.models.encoder import Model
from fsl_jax.models.encoder_file import ENCODER_FILE, read_model, save_model
from fsl_jax.recipe.stages import Stage
from fsl_jax.sharding import gathered
from fsl_jax.tasks import Task
from fsl_jax.vectors import agreement, spread


class Selector:
    """Scores a stage's encoder on the validation classes, and saves it whenever it is the one to keep."""

    def __init__(
        self, stage: Stage, protocol: Protocol, split: Split | None, folder: epath.Path, earlier_head: str
    ) -> None:
        self.stage, self.protocol, self.split, self.earlier_head = stage, protocol, split, earlier_head
        self.path = folder / ENCODER_FILE
        self.best = read_model(self.path).notes["score"] if self.path.exists() else -math.inf

    def __call__(self, task: Task, step: int) -> dict[str, Any]:
        product = task.product()
        model = Model(gathered(product.encoder), product.head or self.earlier_head)
        line = self._measure(model, self.split) if self.split else {}
        if line and self.stage.config.keep == "best":
            keep = step > 0 and line["val_accuracy"] > self.best
        else:
            keep = step == self.stage.plan.steps
        if keep:
            self.best = line.get("val_accuracy", 0.0)
            if jax.process_index() == 0:
                save_model(model, self.path, {"step": step, "score": self.best})
        return line

    def _measure(self, model: Model, split: Split) -> dict[str, float]:
        scores, features = self.protocol.run(partial(embed_split, model.encoder), split, model.head)
        line = {f"val_{entry['shot']}_shot": entry["accuracy"] for entry in map(Score.summary, scores)}
        line["val_accuracy"] = float(np.mean(list(line.values())))
        line["val_spread"] = float(jax.jit(spread)(features.query))
        if model.encoder.is_dual:
            line["val_tower_agreement"] = float(jax.jit(agreement)(features.support, features.query))
        return line
