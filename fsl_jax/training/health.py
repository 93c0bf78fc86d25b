"""Which of a stage's checkpoints is known to hold good weights, so that a diverged run can go back to it."""

import dataclasses
import math

import jax
import numpy as np
import optax
from etils import epath
from jaxtyping import Array

from fsl_jax.arrays import Arrays
from fsl_jax.files import read_json, write_json

HEALTH_FILE = "health.json"
# Growth of the largest parameter since the stage began. Normalised features hide such growth from the loss.
DOUBTFUL_GROWTH, BLOWN_UP_GROWTH = 1e2, 1e6


@dataclasses.dataclass
class Health:
    """What a stage stores of it."""

    good_step: int = 0
    diverged: bool = False
    first_loss: float | None = None
    first_size: float | None = None

    @classmethod
    def read(cls, folder: epath.Path) -> "Health | None":
        return cls(**read_json(folder / HEALTH_FILE)) if (folder / HEALTH_FILE).exists() else None


@jax.jit
def largest_parameter(params: Arrays) -> Array:
    return optax.tree.norm(params, ord="inf")


class Watch:
    """Judges each checkpoint by its parameters' size and by the loss of the step after it.

    The loss before it says nothing, since a finite loss can have an update that blows the weights up. A wrong doubt
    costs only a longer way back, so the test is strict.
    """

    def __init__(self, folder: epath.Path, saved_steps: list[int]) -> None:
        self._folder = folder
        # Without a record, as in a run of format version 2, the oldest checkpoint is the best guess.
        self.health = Health.read(folder) or Health(good_step=min(saved_steps, default=0))
        self._unjudged: tuple[int, Array] | None = None
        self._outcome: Array | None = None

    def follow(self, step: int, size: Array) -> None:
        """Judge the checkpoint followed so far, and follow the one at `step`, whose largest parameter is `size`."""
        self._judge()
        self._unjudged, self._outcome = (step, size), None
        if self.health.first_size is None:
            self.health.first_size = max(1.0, float(size))

    def observe(self, loss: Array) -> None:
        """Takes every dispatch's loss or losses, without waiting for them."""
        if self._outcome is None:
            self._outcome = loss

    def is_blown_up(self, size: Array) -> bool:
        return not float(size) < BLOWN_UP_GROWTH * (self.health.first_size or 1.0)

    def record(self, *, diverged: bool) -> None:
        self._judge()
        health = dataclasses.replace(self.health, diverged=diverged)
        if jax.process_index() == 0:
            write_json(self._folder / HEALTH_FILE, dataclasses.asdict(health))

    def _judge(self) -> None:
        if self._unjudged is None or self._outcome is None:
            return
        (step, size), loss, health = self._unjudged, float(np.ravel(self._outcome)[0]), self.health
        if health.first_loss is None and math.isfinite(loss):
            health.first_loss = loss
        first_loss, first_size = health.first_loss or 0.0, health.first_size or 1.0
        if loss <= first_loss + max(1.0, abs(first_loss)) and float(size) < DOUBTFUL_GROWTH * first_size:
            health.good_step = step
        elif health.good_step == step:
            health.good_step = 0
