"""A module's arrays as a flat dictionary by dotted name: the form that is stored, sharded and optimised."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
from flax import nnx

from fsl_jax.errors import UserError

Arrays = dict[str, Any]


def named_arrays(module: nnx.Module, kind: Any = ...) -> Arrays:
    """Every variable of `module`, or those of one `kind` such as `nnx.Param`."""
    variables = nnx.to_flat_state(nnx.state(module, kind))
    return {".".join(map(str, path)): variable.get_value() for path, variable in variables}


def names_within(module: nnx.Module, parts: Iterable[Any], kind: type) -> list[list[str]]:
    """For each of some parts of `module`, the names that `named_arrays(module)` gives its variables of one `kind`."""

    def variables(node: Any) -> dict[int, str]:
        found = nnx.iter_graph(node)
        return {id(value): ".".join(map(str, path)) for path, value in found if isinstance(value, kind)}

    names = variables(module)
    return [[names[variable] for variable in variables(part)] for part in parts]


def builder[M: nnx.Module](module: M) -> Callable[[Mapping[str, Any]], M]:
    """A function that makes a copy of `module` around other arrays. It holds none of the module's own."""
    graph, state = nnx.split(module)
    structure = jax.tree.structure(state)
    names = list(named_arrays(module))
    return lambda arrays: nnx.merge(graph, jax.tree.unflatten(structure, [arrays[name] for name in names]))


def filled[M: nnx.Module](blank: M, arrays: Mapping[str, Any], origin: object) -> M:
    """`blank` with all its arrays replaced. A missing, spare or misshapen array is an error, so none stays random."""
    expected = named_arrays(blank)
    for name, slot in expected.items():
        if name not in arrays:
            raise UserError(f"{origin} lacks the tensor {name}. Get a complete copy.")
        if arrays[name].shape != slot.shape:
            raise UserError(
                f"In {origin}, {name} has shape {arrays[name].shape} where the architecture needs {slot.shape}. "
                "Check that the weights and their configuration belong together."
            )
    if spare := sorted(arrays.keys() - expected.keys()):
        raise UserError(f"{origin} has tensors that its architecture lacks, such as {spare[0]}.")
    return builder(blank)(jax.device_put({name: arrays[name].astype(slot.dtype) for name, slot in expected.items()}))
