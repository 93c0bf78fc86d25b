"""Checkpoints of the training state, through Orbax."""

from types import TracebackType
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Mesh

from fsl_jax.sharding import replicated
from fsl_jax.training.step import State


def _by_name(state: State) -> dict[str, Any]:
    """Leaves under plain names, so that what is stored does not depend on optax's container classes."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


class Checkpoints:
    """Saves are asynchronous, and one becomes visible only when it is whole. Leaving the context waits for them."""

    def __init__(self, folder: epath.Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder, options=options)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._manager.close()

    def latest_step(self) -> int:
        return self._manager.latest_step() or 0

    def save(self, step: int, state: State) -> None:
        self._manager.save(step, args=ocp.args.StandardSave(_by_name(state)), force=True)

    def restore(self, like: State, mesh: Mesh) -> State:
        """The latest state, on `mesh`, however many devices saved it."""
        targets = {name: shape.update(sharding=replicated(mesh)) for name, shape in _by_name(like).items()}
        restored = self._manager.restore(self.latest_step(), args=ocp.args.StandardRestore(targets))
        return jax.tree.unflatten(jax.tree.structure(like), [restored[name] for name in targets])
