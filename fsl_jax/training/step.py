"""The one training step: jitted over flat state, donated, and sharded over the batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array, PRNGKeyArray

from fsl_jax.arrays import Arrays, builder, named_arrays
from fsl_jax.data.feed import Batch
from fsl_jax.sharding import by_rows, replicate, replicated
from fsl_jax.tasks.base import Metrics, Task


class State(NamedTuple):
    params: Arrays  # What the optimiser updates.
    buffers: Arrays  # The task's other arrays: batch statistics, target networks, frozen towers.
    optimizer: optax.OptState
    key: Array  # Raw key data. A step's key is folded from it and the step.
    step: Array
    skipped: Array  # Steps left out for being non-finite: in all, and in a row.
    skipped_in_a_row: Array


def split_arrays(task: Task) -> tuple[Arrays, Arrays]:
    params = {name: array for name, array in named_arrays(task, nnx.Param).items() if task.is_trained(name)}
    return params, {name: array for name, array in named_arrays(task).items() if name not in params}


def state_shapes(task: Task, optimizer: optax.GradientTransformation) -> State:
    def state(params: Arrays, buffers: Arrays) -> State:
        zero = jnp.zeros((), jnp.int32)
        return State(params, buffers, optimizer.init(params), jax.random.key_data(jax.random.key(0)), zero, zero, zero)

    return jax.eval_shape(state, *split_arrays(task))


def initial_state(task: Task, optimizer: optax.GradientTransformation, key: PRNGKeyArray, mesh: Mesh) -> State:
    # Every optimiser here starts from zeros, which the host makes far sooner than XLA compiles a program for them.
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state_shapes(task, optimizer))
    params, buffers = split_arrays(task)
    return replicate(zeros._replace(params=params, buffers=buffers, key=jax.random.key_data(key)), mesh)


def make_step(
    task: Task, optimizer: optax.GradientTransformationExtraArgs, steps: int, mesh: Mesh | AbstractMesh
) -> Any:
    """A jitted `step(state, batch, stop) -> (state, metrics, halt)`.

    `stop` holds a flag for each device. `halt` holds whether any was set and the count of steps skipped in a row,
    and is the same on every host, so that all leave the loop together.
    """
    build: Callable[[Arrays], Task] = builder(task)

    def loss(params: Arrays, buffers: Arrays, batch: Batch, key: PRNGKeyArray) -> tuple[Array, tuple[Metrics, Arrays]]:
        task = build(params | buffers)
        value, metrics = task.loss(batch, key)
        return value, (metrics, split_arrays(task)[1])

    def step(state: State, batch: Batch, stop: Array) -> tuple[State, Metrics, Array]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            (value, (metrics, buffers)), gradients = jax.value_and_grad(loss, has_aux=True)(
                state.params, state.buffers, batch, key
            )
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params, step=state.step)
        task = build(optax.apply_updates(state.params, updates) | buffers)  # type: ignore[operator]
        task.after_update((state.step + 1) / steps)

        gradient_norm = optax.tree.norm(gradients)
        finite = jnp.isfinite(value + gradient_norm)
        kept = optax.tree.where(finite, (*split_arrays(task), optimizer_state), state[:3])
        in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
        state = State(*kept, state.key, state.step + 1, state.skipped + ~finite, in_a_row)  # type: ignore[call-arg]
        return state, {"loss": value, **metrics, "gradient_norm": gradient_norm}, jnp.stack([stop.max(), in_a_row])

    shardings = replicated(mesh), by_rows(mesh), by_rows(mesh)
    return jax.jit(step, in_shardings=shardings, out_shardings=replicated(mesh), donate_argnums=0)
