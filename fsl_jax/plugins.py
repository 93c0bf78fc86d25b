"""Tasks, backbones and heads from other installed packages, which declare them as entry points."""

from collections.abc import Mapping
from importlib import metadata
from typing import Any

from fsl_jax.errors import look_up


def find(built_in: Mapping[str, Any], name: str, kind: str) -> Any:
    """`built_in[name]`, or else the entry point of that name in the group `fsl_jax.KINDs`.

    A stored model holds only the name, so opening one runs no code that the user has not installed.
    """
    if name in built_in:
        return built_in[name]
    installed = {point.name: point for point in metadata.entry_points(group=f"fsl_jax.{kind}s")}
    return look_up({**built_in, **installed}, name, kind).load()
