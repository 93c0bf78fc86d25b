"""A run's `metrics.jsonl` and TensorBoard events. Only the first process writes them."""

import io
import json
import math
import time
from typing import Any

import jax
from etils import epath

# Not tensorboardX, which imports PyTorch wherever that is installed, at a cost of seconds and half a gigabyte.
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from fsl_jax.files import GrowingFile, read_json_lines


def _encoded(event: Event) -> bytes:
    """For writing here and now. TensorBoard's own writer has a thread, which meets a full disk with a traceback."""
    record = io.BytesIO()
    RecordWriter(record).write(event.SerializeToString())
    return record.getvalue()


class MetricsLog:
    """One stage's part of the log. Steps count on from `offset`, the length of the stages before it."""

    def __init__(self, run: epath.Path, stage: str, offset: int) -> None:
        self._run, self._path, self.stage, self._offset = run, run / "metrics.jsonl", stage, offset
        self._files: tuple[GrowingFile, ...] = ()

    def resume_after(self, step: int) -> None:
        """Forget what was logged after the checkpoint at `step`, since it is about to be logged again."""
        if jax.process_index() > 0:
            return
        last = self._offset + step
        if last == 0:  # With no checkpoint at all, even the line for step 0 comes again.
            last = -1
        kept = [line for line in read_json_lines(self._path) if line["step"] <= last]
        lines = GrowingFile(self._path, "".join(json.dumps(line) + "\n" for line in kept).encode())
        # TensorBoard reads the files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        events = self._run / "tensorboard" / f"events.out.tfevents.{seconds}.{nanoseconds:09}"
        header = Event(wall_time=seconds, file_version="brain.Event:2")
        # This tells TensorBoard, too, to drop what it has from this step on.
        restart = Event(wall_time=seconds, step=last + 1, session_log=SessionLog(status=SessionLog.START))
        self._files = lines, GrowingFile(events, _encoded(header) + _encoded(restart))

    def write(self, step: int, values: dict[str, Any]) -> None:
        if not self._files:
            return
        line = {"step": self._offset + step, "stage": self.stage}
        event = Event(step=self._offset + step, wall_time=time.time())
        for name, value in values.items():
            if isinstance(value, str):
                line[name] = value
            else:
                line[name] = value if math.isfinite(value) else None  # JSON has no NaN.
                event.summary.value.add(tag=f"{self.stage}/{name}", simple_value=value)
        lines, events = self._files
        lines.append((json.dumps(line) + "\n").encode())
        events.append(_encoded(event))

    def flush(self) -> None:
        for file in self._files:
            file.flush()
