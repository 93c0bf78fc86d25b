"""A run's `metrics.jsonl` and TensorBoard events. Only the first process writes them."""

import json
import math
from typing import Any

import jax
import tensorboardX
from etils import epath

from fsl_jax.files import read_json_lines, write_atomically


class MetricsLog:
    """One stage's part of the log. Steps count on from `offset`, the length of the stages before it."""

    def __init__(self, run: epath.Path, stage: str, offset: int) -> None:
        self._run, self._path, self.stage, self._offset = run, run / "metrics.jsonl", stage, offset
        self._events: tensorboardX.SummaryWriter | None = None

    def resume_after(self, step: int) -> None:
        """Forget what was logged after the checkpoint at `step`, since it is about to be logged again."""
        if jax.process_index() > 0:
            return
        last = self._offset + step or -1  # With no checkpoint at all, even the line for step 0 comes again.
        kept = [line for line in read_json_lines(self._path) if line["step"] <= last]
        write_atomically(self._path, "".join(json.dumps(line) + "\n" for line in kept).encode())
        self._events = tensorboardX.SummaryWriter(str(self._run / "tensorboard"), purge_step=last + 1)

    def write(self, step: int, values: dict[str, Any]) -> None:
        if self._events is None:
            return
        line = {"step": self._offset + step, "stage": self.stage}
        for name, value in values.items():
            if isinstance(value, str):
                line[name] = value
            else:
                line[name] = value if math.isfinite(value) else None  # JSON has no NaN.
                self._events.add_scalar(f"{self.stage}/{name}", value, self._offset + step)
        with self._path.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def close(self) -> None:
        if self._events is not None:
            self._events.close()
