"""The mesh: one `data` axis over every device. Batches are split along it, and so may large arrays be."""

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


def replicated(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh | AbstractMesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, AXIS))


def devices_in_step() -> int:
    """How many the step that is being traced runs on. Elsewhere, one."""
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def _asked(array: jax.Array, *axes: str | None) -> jax.Array:
    """Inside a step, ask for a placement. Elsewhere, do nothing."""
    if AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return array
    return jax.lax.with_sharding_constraint(array, PartitionSpec(*axes))


def spread_rows(array: jax.Array) -> jax.Array:
    return _asked(array, AXIS)


def spread_along(array: jax.Array, axis: int) -> jax.Array:
    return _asked(array, *[None] * axis, AXIS)


def everywhere(array: jax.Array) -> jax.Array:
    return _asked(array)


def on_own_rows(function: Callable[..., jax.Array], rows: jax.Array, *shared: jax.Array) -> jax.Array:
    """`function(rows, *shared)`, with each device running it on its own rows, so that it may loop over them."""
    devices = devices_in_step()
    if devices == 1:
        return function(rows, *shared)
    padded = jnp.pad(rows, [(0, -len(rows) % devices)] + [(0, 0)] * (rows.ndim - 1))
    specs = (PartitionSpec(AXIS), *[PartitionSpec()] * len(shared))
    return jax.shard_map(function, in_specs=specs, out_specs=specs[0], check_vma=False)(padded, *shared)[: len(rows)]


def along(mesh: Mesh | AbstractMesh, shape: tuple[int, ...], axis: int | None) -> NamedSharding:
    """Split along `axis`, if there is one and the devices divide it. Otherwise each device has a copy."""
    if axis is None or mesh.size == 1 or shape[axis] % mesh.size:
        return replicated(mesh)
    return by_rows(mesh, axis % len(shape))


def place(array: Any, sharding: NamedSharding) -> jax.Array:
    """Copy each device's part of an array that every process holds. The copy may be donated."""
    whole = np.asarray(array)
    return jax.make_array_from_callback(whole.shape, sharding, lambda index: np.array(whole[index]))


def gathered[T](tree: T) -> T:
    """The tree with a whole copy of each array on every device, as a host needs to read it. All hosts must call it."""

    def whole(leaf: Any) -> Any:
        is_split = isinstance(leaf, jax.Array) and not leaf.is_fully_replicated
        return jax.device_put(leaf, replicated(leaf.sharding.mesh)) if is_split else leaf

    return jax.tree.map(whole, tree)


def read_rows(array: np.ndarray, rows: np.ndarray, mesh: Mesh) -> jax.Array:
    """`array[rows]`, split over the mesh along the last axis of `rows`.

    Each process reads only the rows of its own devices.
    """

    def read(index: Any) -> np.ndarray:
        return array[rows[index[: rows.ndim]]]

    return jax.make_array_from_callback((*rows.shape, *array.shape[1:]), by_rows(mesh, rows.ndim - 1), read)
