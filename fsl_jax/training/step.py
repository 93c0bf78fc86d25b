"""The one training step: jitted over flat state, donated, and sharded over the batch."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array, PRNGKeyArray

from fsl_jax import ops
from fsl_jax.arrays import Arrays, builder, named_arrays
from fsl_jax.data.feed import Batch
from fsl_jax.sharding import by_rows, place, replicated
from fsl_jax.tasks.base import Metrics, Task
from fsl_jax.training.optimizers import Optimizer
from fsl_jax.training.state import State, laid_out, shardings_of, starting_state


class Program:
    """A task and its optimiser on a mesh. `layout` gives the shape and the place of each array of their state.

    `step(state, batch, stop)` returns the next state, the metrics and `halt`. `stop` holds a flag for each device.
    `halt` holds whether any was set and the count of steps skipped in a row, and is the same on every host, so that
    all leave the loop together. `several_steps` takes a stack of batches, and stacks the metrics.
    """

    def __init__(self, task: Task, optimizer: Optimizer, steps: int, mesh: Mesh | AbstractMesh) -> None:
        self.optimizer, self.steps, self.mesh = optimizer, steps, mesh
        self._groups, self._build = task.groups_by_parameter(), builder(task)
        self._precision = partial(ops.products_are_narrow, task.encoder.precision in ops.NARROW_PRECISIONS)
        self._transformation = optimizer.build(steps, self._groups)
        self._start = partial(starting_state, optimizer=self._transformation)
        shapes = jax.eval_shape(self._start, *self._split(task), np.zeros(2, np.uint32))
        self.layout = laid_out(shapes, self._default_axes(shapes) | task.split_axes(mesh.size), mesh)
        shardings = shardings_of(self.layout)
        jit = partial(
            jax.jit,
            out_shardings=(shardings, replicated(mesh), replicated(mesh)),
            donate_argnums=0,
            compiler_options=ops.compiler_options(),
        )
        self.step = jit(self._step, in_shardings=(shardings, by_rows(mesh), by_rows(mesh)))
        self.several_steps = jit(self._several_steps, in_shardings=(shardings, by_rows(mesh, 1), by_rows(mesh)))

    def initial_state(self, task: Task, key: PRNGKeyArray) -> State:
        """Each device receives its own part of the task's arrays, and makes its own part of the optimiser's."""
        shardings = shardings_of(self.layout)
        given = *self._split(task), jax.random.key_data(key)
        placed = jax.tree.map(place, given, (shardings.params, shardings.buffers, shardings.key))
        return jax.jit(self._start, out_shardings=shardings, donate_argnums=(0, 1))(*placed)

    def task_at(self, state: State) -> Task:
        return self._build(state.params | state.buffers)

    def _default_axes(self, shapes: State) -> dict[str, int | None]:
        arrays = shapes.params | shapes.buffers if self.optimizer.takes_split_weights else {}
        return {name: ops.storage_axis(array.shape, self.mesh.size) for name, array in arrays.items()}

    def _split(self, task: Task) -> tuple[Arrays, Arrays]:
        arrays = named_arrays(task)
        params = {name: arrays.pop(name) for name in self._groups}
        return params, arrays

    def _loss(
        self, params: Arrays, buffers: Arrays, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Array, tuple[Metrics, Arrays]]:
        task = self._build(params | buffers)
        loss, metrics = task.loss(batch, key)
        return loss, (metrics, self._split(task)[1])

    def _several_steps(self, state: State, batches: Batch, stop: Array) -> tuple[State, Metrics, Array]:
        def one(state: State, batch: Batch) -> tuple[State, Any]:
            state, metrics, halt = self._step(state, batch, stop)
            return state, (metrics, halt)

        state, (metrics, halts) = jax.lax.scan(one, state, batches)
        return state, metrics, halts.max(0)

    def _step(self, state: State, batch: Batch, stop: Array) -> tuple[State, Metrics, Array]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        mesh, is_split = self.mesh.abstract_mesh, self.optimizer.takes_split_weights
        with jax.sharding.use_abstract_mesh(mesh), ops.weights_are_split(is_split), self._precision():
            with_gradients = jax.value_and_grad(self._loss, has_aux=True)
            (loss, (metrics, buffers)), gradients = with_gradients(state.params, state.buffers, batch, key)
        updates, moments = self._transformation.update(gradients, state.optimizer, state.params, step=state.step)
        task = self._build(buffers | jax.tree.map(jnp.add, state.params, updates))
        task.after_update((state.step + 1) / self.steps)

        gradient_norm = optax.tree.norm(gradients)
        finite = jnp.isfinite(loss + gradient_norm)
        params, buffers, moments = optax.tree.where(finite, (*self._split(task), moments), state[:3])
        in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
        state = State(params, buffers, moments, state.key, state.step + 1, state.skipped + ~finite, in_a_row)
        return state, {"loss": loss, **metrics, "gradient_norm": gradient_norm}, jnp.stack([stop.max(), in_a_row])
