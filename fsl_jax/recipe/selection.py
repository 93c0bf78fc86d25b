"""Choosing, on the validation classes, which of a stage's weights are passed on."""

import math
from typing import Any

import jax
import numpy as np
from etils import epath

from fsl_jax.data.splits import Split
from fsl_jax.fewshot.evaluation import Protocol
from fsl_jax.models.encoder import Encoder
from fsl_jax.models.storage import ENCODER_FILE, read_encoder, save_encoder
from fsl_jax.recipe.stages import Stage
from fsl_jax.tasks import Task
from fsl_jax.vectors import spread, unit


class Selector:
    """Scores a stage's encoder on the validation classes, and saves it whenever it is the one to keep."""

    def __init__(self, stage: Stage, protocol: Protocol, split: Split | None, folder: epath.Path) -> None:
        self.stage, self.protocol, self.split, self.path = stage, protocol, split, folder / ENCODER_FILE
        self.best = read_encoder(self.path)[2]["score"] if self.path.exists() else -math.inf

    def __call__(self, task: Task, step: int) -> dict[str, Any]:
        line = self._measure(task.encoder) if self.split else {}
        if line and self.stage.config.keep == "best":
            keep = step > 0 and line["val_accuracy"] > self.best
        else:
            keep = step == self.stage.plan.steps
        if keep:
            self.best = line.get("val_accuracy", 0.0)
            if jax.process_index() == 0:
                save_encoder(task.encoder, self.path, {"step": step, "score": self.best})
        return line

    def _measure(self, encoder: Encoder) -> dict[str, float]:
        scores, features = self.protocol.run(encoder, self.split)  # type: ignore[arg-type]
        line = {f"val_{score.episodes.shape.shot}_shot": score.summary()["accuracy"] for score in scores}
        line |= {
            "val_accuracy": float(np.mean(list(line.values()))),
            "val_spread": float(jax.jit(spread)(features.query)),
        }
        if encoder.is_dual:
            line["val_tower_agreement"] = float((unit(features.support) * unit(features.query)).sum(1).mean())  # type: ignore[arg-type]
        return line
