"""The state of training, and the one tree that says where each of its arrays lives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array

from fsl_jax.arrays import Arrays
from fsl_jax.errors import look_up
from fsl_jax.sharding import along


class State(NamedTuple):
    params: Arrays  # What the optimiser updates.
    buffers: Arrays  # The task's other arrays: batch statistics, target networks, frozen towers.
    optimizer: optax.OptState
    key: Array  # Raw key data. A step's key is folded from it and the step.
    step: Array
    skipped: Array  # Steps left out for being non-finite: in all, and in a row.
    skipped_in_a_row: Array


def starting_state(params: Arrays, buffers: Arrays, key: Array, optimizer: optax.GradientTransformation) -> State:
    zero = jnp.zeros((), jnp.int32)
    return State(params, buffers, optimizer.init(params), key, zero, zero, zero)


def laid_out(shapes: State, split_axes: Mapping[str, int | None], mesh: Mesh | AbstractMesh) -> State:
    """The state's shapes, each with its sharding. What the optimiser keeps of a parameter lives where that does."""
    arrays = shapes.params | shapes.buffers
    for name in split_axes:
        look_up(arrays, name, "array to split called")

    def with_sharding(path: jax.tree_util.KeyPath, leaf: Any) -> jax.ShapeDtypeStruct:
        names = [entry.key for entry in path if isinstance(entry, jax.tree_util.DictKey)]
        owners = [name for name in names if name in split_axes and arrays[name].shape == leaf.shape]
        axis = split_axes[owners[0]] if owners else None
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=along(mesh, leaf.shape, axis))

    return jax.tree.map_with_path(with_sharding, shapes)


def shardings_of[T](layout: T) -> T:
    return jax.tree.map(lambda leaf: leaf.sharding, layout)
