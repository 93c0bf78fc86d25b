"""The one training loop: resume, step, log, validate, save."""

import dataclasses
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from fsl_jax.console import note, progress_bar, stderr
from fsl_jax.data.feed import Batch
from fsl_jax.errors import Interrupted, NotFinite, UserError
from fsl_jax.tasks.base import Metrics, Task
from fsl_jax.training.checkpoints import Checkpoints
from fsl_jax.training.health import Watch, largest_parameter
from fsl_jax.training.interruption import stop_flags
from fsl_jax.training.metrics import MetricsLog
from fsl_jax.training.optimizers import Optimizer
from fsl_jax.training.step import Program

MOST_SKIPPED_IN_A_ROW = 10
# The host looks at a step's outcome only when this many later ones are queued, so the devices never wait for it.
STEPS_AHEAD = 2
PROFILE_AFTER = 3


@dataclasses.dataclass(frozen=True)
class Plan:
    steps: int
    log_every: int
    checkpoint_every: int
    validate_every: int
    profile_steps: int = 0

    def is_due(self, step: int, every: int) -> bool:
        return step % every == 0 or step == self.steps

    def spans(self, first: int, most_steps: int) -> list[range]:
        """The steps from `first` on, in spans that are dispatched together. Nothing falls due inside one."""
        common = 1 if self.profile_steps else math.gcd(self.log_every, self.checkpoint_every, self.validate_every)
        length = max(count for count in range(1, most_steps + 1) if common % count == 0)
        spans, step = [], first
        while step < self.steps:
            # Odd steps go singly, so that there are at most two programs.
            count = length if step % length == 0 and step + length <= self.steps else 1
            spans.append(range(step, step + count))
            step += count
        return spans


class Window:
    """The steps since the last line of the log."""

    def __init__(self) -> None:
        self.metrics: list[Metrics] = []
        self.images, self.waited, self.began = 0, 0.0, time.perf_counter()

    def summary(self) -> dict[str, Any]:
        metrics = jax.device_get(self.metrics)
        seconds = time.perf_counter() - self.began
        columns = {name: np.hstack([dispatch[name] for dispatch in metrics]) for name in metrics[0]}
        taken = np.isfinite(columns["loss"] + columns["gradient_norm"])
        means = {name: float(np.mean(values[taken] if taken.any() else values)) for name, values in columns.items()}
        speed = {"images_per_second": self.images / seconds, "input_wait": self.waited / seconds, "seconds": seconds}
        return means | {name: round(value, 4) for name, value in speed.items()}


def train(
    task: Task,
    optimizer: Optimizer,
    feed: Callable[[Sequence[range]], Generator[Batch]],
    plan: Plan,
    *,
    validate: Callable[[Task, int], dict[str, float]],
    validate_first: bool,
    key: PRNGKeyArray,
    mesh: Mesh,
    folder: epath.Path,
    log: MetricsLog,
    steps_at_once: int = 1,
) -> Task:
    """Train from the latest checkpoint in `folder`, or from `task` as it is. Returns the task after the last step."""
    program, rate = Program(task, optimizer, plan.steps, mesh), jax.jit(optimizer.schedule(plan.steps))
    with stop_flags(mesh) as stop, Checkpoints(folder) as checkpoints, ExitStack() as stack:
        first = checkpoints.latest_step()
        log.resume_after(first)
        stack.callback(log.flush)
        if first:
            note(f"Resuming {log.stage} from step {first:,}")
            state = checkpoints.restore(program, task)
        else:
            state = program.initial_state(task, key)
            if validate_first and (line := validate(task, 0)):
                _report(log, task, 0, plan, line)
        watch = Watch(folder, checkpoints.steps())
        watch.follow(first, largest_parameter(state.params))
        stack.enter_context(_going_back_on_divergence(watch, checkpoints, log.stage, folder))
        spans = plan.spans(first, steps_at_once)
        batches = stack.enter_context(closing(feed(spans)))
        bar, profiler = stack.enter_context(progress_bar()), stack.enter_context(ExitStack())
        job = bar.add_task(log.stage, total=plan.steps, completed=first, status="compiling")
        window, halts = Window(), deque[jax.Array]()

        for span in spans:
            step, take = span.stop, program.step if len(span) == 1 else program.several_steps
            if plan.profile_steps and step == first + PROFILE_AFTER:
                profiler.enter_context(jax.profiler.trace(str(folder / "profile")))
            asked = time.perf_counter()
            batch = next(batches)
            window.waited += time.perf_counter() - asked
            state, metrics, halt = take(state, batch, stop())
            watch.observe(metrics["loss"])
            window.metrics.append(metrics)
            window.images += batch["labels"].size
            halts.append(halt)
            stopping, skipped_in_a_row = np.asarray(halts.popleft()) if len(halts) > STEPS_AHEAD else (0, 0)
            if step == first + PROFILE_AFTER + plan.profile_steps + STEPS_AHEAD:
                profiler.close()

            validating = plan.is_due(step, plan.validate_every)
            saving = stopping or plan.is_due(step, plan.checkpoint_every)
            if saving or validating:
                skipped_in_a_row, size = int(state.skipped_in_a_row), largest_parameter(state.params)
                if watch.is_blown_up(size):
                    raise NotFinite(f"A weight has grown to {float(size):.1g} by step {step:,}.")
            if skipped_in_a_row >= min(MOST_SKIPPED_IN_A_ROW, plan.steps):
                raise NotFinite(
                    f"The loss or gradient was not finite for {skipped_in_a_row} steps in a row, near step {step:,}."
                )
            if logging := validating or plan.is_due(step, plan.log_every):
                line = window.summary() | {"learning_rate": float(rate(step - 1)), "skipped": int(state.skipped)}
                bar.update(job, status=f"loss {line['loss']:.4g}, {line['images_per_second']:,.0f} images/s")
                line |= validate(program.task_at(state), step) if validating else {}
                _report(log, task, step, plan, line)
            # After the log, so that a checkpoint never has lines missing before it.
            if saving:
                log.flush()
                watch.follow(step, size)
                watch.record(diverged=False)
                checkpoints.save(step, state, watch.health.good_step)
            if stopping:
                raise Interrupted(
                    f"Stopped and saved at step {step:,} of {log.stage}. Run the same command to continue."
                )
            window = Window() if logging else window
            bar.advance(job, len(span))
    return program.task_at(state)


def restored(task: Task, optimizer: Optimizer, steps: int, mesh: Mesh, folder: epath.Path) -> Task:
    """The task as `train` returned it, from the last checkpoint in `folder`."""
    program = Program(task, optimizer, steps, mesh)
    with Checkpoints(folder) as checkpoints:
        return program.task_at(checkpoints.restore(program, task))


@contextmanager
def _going_back_on_divergence(watch: Watch, checkpoints: Checkpoints, stage: str, folder: epath.Path) -> Iterator[None]:
    try:
        yield
    except NotFinite as cause:
        watch.record(diverged=True)
        good_step = watch.health.good_step
        checkpoints.discard_after(good_step)
        place = f"its last good checkpoint, at step {good_step:,}" if good_step else "its starting weights"
        raise UserError(
            f"Training diverged. {cause} The stage is back at {place}. To continue from there, lower "
            f"{stage}.optimizer.learning_rate, or set its warmup or clip_norm, and name the same --workdir. "
            f"The run is in {folder.parent.parent}."
        ) from None


def _report(log: MetricsLog, task: Task, step: int, plan: Plan, line: dict[str, Any]) -> None:
    if warning := task.warning(line):
        line["warning"] = warning
        note(f"Warning at step {step:,}: {warning}")
    log.write(step, line)
    # A terminal has the bar for training figures. A log file needs them as lines.
    shown = ("val_",) if stderr.is_terminal else ("loss", "images_per_second", "val_")
    if figures := [f"{name} {value:.5g}" for name, value in line.items() if name.startswith(shown)]:
        note(f"{log.stage} {step:,}/{plan.steps:,}: {', '.join(figures)}")
