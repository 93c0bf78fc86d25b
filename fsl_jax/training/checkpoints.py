"""Checkpoints of the training state, through Orbax."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self

import jax
import orbax.checkpoint as ocp
from etils import epath

from fsl_jax.errors import out_of_space_in
from fsl_jax.tasks import Task
from fsl_jax.training.state import State
from fsl_jax.training.step import Program

MUON = "optimizer.1.inner_states.muon.inner_state.0."


def _by_name(state: State) -> dict[str, Any]:
    """Leaves under plain names, so that what is stored does not depend on optax's container classes."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def saved_steps(stage: epath.Path) -> list[int]:
    folder = stage / "checkpoints"
    return sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []


class _LatestAndGood:
    """Orbax's preservation policy."""

    good_step: int | None = None  # Until it is known, all are kept.

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        steps = [checkpoint.step for checkpoint in checkpoints]
        return [self.good_step in (None, step) or step in sorted(steps)[-2:] for step in steps]


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """The step carries the signal to stop. Orbax would ask JAX's preemption service, which is turned off."""
        return False


class Checkpoints:
    """A stage's. Saves are asynchronous, and one is visible only when whole. Leaving the context waits for them."""

    def __init__(self, stage: epath.Path) -> None:
        self._folder, self._policy = stage / "checkpoints", _LatestAndGood()
        options = ocp.CheckpointManagerOptions(preservation_policy=self._policy, cleanup_tmp_directories=True)
        self._manager = _Manager(self._folder, options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._writing():
            self._manager.close()

    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

    def latest_step(self) -> int:
        return self._manager.latest_step() or 0

    def save(self, step: int, state: State, good_step: int = 0) -> None:
        """Of the earlier ones, the latest and the one at `good_step` are kept."""
        self._policy.good_step = good_step
        with self._writing():
            self._manager.save(step, args=ocp.args.StandardSave(_by_name(state)), force=True)

    def discard_after(self, step: int) -> None:
        with self._writing():
            self._manager.wait_until_finished()
        for later in self.steps():
            if later > step:
                self._manager.delete(later)

    def restore(self, program: Program, task: Task) -> State:
        """The latest state, placed as the program lays it out, however many devices saved it."""
        targets = _by_name(program.layout)
        if any(name.startswith(MUON) for name in targets) and f"{MUON}count" not in self._stored_names():
            restored = self._from_traced_muon(program, task)
        else:
            restored = self._read(targets)
        return jax.tree.unflatten(jax.tree.structure(program.layout), [restored[name] for name in targets])

    def _read(self, targets: dict[str, jax.ShapeDtypeStruct]) -> dict[str, jax.Array]:
        return self._manager.restore(self.latest_step(), args=ocp.args.StandardRestore(targets))

    def _stored_names(self) -> set[str]:
        path = self._folder / str(self.latest_step()) / "default"
        return set(ocp.StandardCheckpointHandler().metadata(path).tree)

    def _from_traced_muon(self, program: Program, task: Task) -> dict[str, jax.Array]:
        """Runs of format version 2 keep of Muon only a decaying sum of the gradients, where optax keeps their mean."""
        targets, fresh = _by_name(program.layout), _by_name(program.initial_state(task, jax.random.key(0)))
        sums = {name.replace(f"{MUON}mu.", f"{MUON}trace."): name for name in targets if name.startswith(f"{MUON}mu.")}
        unchanged = {name: target for name, target in targets.items() if not name.startswith(MUON)}
        stored = self._read(unchanged | {old: targets[new] for old, new in sums.items()})
        means = {new: (1 - program.optimizer.momentum) * stored[old] for old, new in sums.items()}
        return fresh | stored | means | {f"{MUON}count": stored["step"] - stored["skipped"]}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """TensorStore reports the system's errors, such as a full disk, in the text of a ValueError."""
        try:
            yield
        except ValueError as error:
            if code := out_of_space_in(str(error)):
                raise OSError(code, os.strerror(code), os.fspath(self._folder)) from None
            raise
