"""Checking a public function's arrays against the shapes in its signature, where broadcasting would hide a mistake."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jaxtyping

from fsl_jax.errors import UserError


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Refuses arrays that are empty or do not fit their annotations, and widens those annotated `Float` to float32.

    Under `jit` this happens once, in the trace.
    """
    signature = inspect.signature(function)
    kinds = {
        name: kind
        for name, parameter in signature.parameters.items()
        for kind in typing.get_args(parameter.annotation) or [parameter.annotation]
        if isinstance(kind, type) and issubclass(kind, jaxtyping.AbstractArray)
    }

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        call = signature.bind(*args, **kwargs)
        given = {name: call.arguments[name] for name in kinds if call.arguments.get(name) is not None}
        arrays = {name: _widened(value, kinds[name]) for name, value in given.items()}
        with jaxtyping.jaxtyped("context"):
            fits = all(0 not in array.shape and isinstance(array, kinds[name]) for name, array in arrays.items())
        if not fits:
            wanted = ", ".join(f"{name} ({', '.join(kinds[name].dim_str.split())})" for name in arrays)
            found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
            raise UserError(f"{function.__name__} needs {wanted}, with no empty axis, but was given {found}.")
        call.arguments.update(arrays)
        return function(*call.args, **call.kwargs)

    return wrapper


def _widened(value: Any, kind: Any) -> jaxtyping.Array:
    array = jnp.asarray(value)
    return array.astype(bool if kind.dtype is jaxtyping.Bool else jnp.promote_types(array.dtype, jnp.float32))
