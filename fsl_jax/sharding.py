"""The mesh: one `data` axis over every device. Batches are split along it and all else is replicated."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "data"


def data_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    # Auto axes, because products over the batch such as `z.T @ z` are type errors under Explicit ones.
    return Mesh(np.array(devices or jax.devices()), (AXIS,), axis_types=(AxisType.Auto,))


def devices_are_cores() -> bool:
    """Whether the devices share one process's CPU, so that any one of them could use all of it."""
    return jax.default_backend() == "cpu" and jax.process_count() == 1


def fitted_mesh(rows: int, most_cores: float) -> Mesh:
    """Every device. Of a CPU's, the most that divide `rows`, up to `most_cores`."""
    if not devices_are_cores():
        return data_mesh()
    counts = range(1, int(min(jax.device_count(), max(1, most_cores))) + 1)
    return data_mesh(jax.devices()[: max(count for count in counts if rows % count == 0)])


def replicated(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXIS))


def spread_rows(array: jax.Array) -> jax.Array:
    """Inside a step, ask for the leading axis to be split over the devices. Elsewhere, do nothing."""
    if AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return array
    return jax.lax.with_sharding_constraint(array, PartitionSpec(AXIS))


def on_own_rows(function: Callable[..., jax.Array], rows: jax.Array, *shared: jax.Array) -> jax.Array:
    """`function(rows, *shared)`, with each device running it on its own rows, so that it may loop over them."""
    devices = jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)
    if devices == 1:
        return function(rows, *shared)
    padded = jnp.pad(rows, [(0, -len(rows) % devices)] + [(0, 0)] * (rows.ndim - 1))
    specs = (PartitionSpec(AXIS), *[PartitionSpec()] * len(shared))
    return jax.shard_map(function, in_specs=specs, out_specs=specs[0], check_vma=False)(padded, *shared)[: len(rows)]


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Copy a tree that every process holds to every device. The copy may be donated."""
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(replicated(mesh), np.array(leaf)), tree)


def read_rows(array: np.ndarray, rows: np.ndarray, mesh: Mesh) -> jax.Array:
    """`array[rows]`, split over the mesh. Each process reads only the rows of its own devices."""
    shape = (len(rows), *array.shape[1:])
    return jax.make_array_from_callback(shape, by_rows(mesh), lambda index: array[rows[index[0]]])  # type: ignore[index]
