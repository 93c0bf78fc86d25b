"""The mesh: one `data` axis over every device. Batches are split along it and all else is replicated."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "data"


def data_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    # Auto axes, because products over the batch such as `z.T @ z` are type errors under Explicit ones.
    return Mesh(np.array(devices or jax.devices()), (AXIS,), axis_types=(AxisType.Auto,))


def replicated(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXIS))


def spread_rows(array: jax.Array) -> jax.Array:
    """Inside a step, ask for the leading axis to be split over the devices. Elsewhere, do nothing."""
    if AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return array
    return jax.lax.with_sharding_constraint(array, PartitionSpec(AXIS))


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Copy a tree that every process holds to every device. The copy may be donated."""
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(replicated(mesh), np.array(leaf)), tree)


def read_rows(array: np.ndarray, rows: np.ndarray, mesh: Mesh) -> jax.Array:
    """`array[rows]`, split over the mesh. Each process reads only the rows of its own devices."""
    shape = (len(rows), *array.shape[1:])
    return jax.make_array_from_callback(shape, by_rows(mesh), lambda index: array[rows[index[0]]])  # type: ignore[index]
