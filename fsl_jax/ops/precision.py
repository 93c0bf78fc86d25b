"""The precisions. In `mixed` and `int8`, large dense products take narrow operands, and all else is float32."""

from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp

from fsl_jax.errors import look_up
from fsl_jax.ops.backend import use_cpu_paths

# The type of each one's activations.
PRECISIONS = {"float32": "float32", "mixed": "float32", "int8": "float32", "bfloat16": "bfloat16"}
NARROW_PRECISIONS = ("mixed", "int8")
# With fewer channels, converting the operands costs more than it saves.
FEWEST_NARROWED = 64
# Set around a training step or a batch's embedding in one of those.
products_are_narrow = jax.make_user_context(default_value=False)


@cache
def _cpu_has(instructions: str) -> bool:
    description = Path("/proc/cpuinfo")
    return description.exists() and instructions in description.read_text()


def settled_precision(precision: str = "auto", *, bears_int8: bool = False) -> str:
    """`auto` is the fastest here. Without the instructions for it, a narrow type is slower than float32."""
    narrowest = "int8" if bears_int8 and _cpu_has("avx512_vnni") else "mixed"
    on_cpu = narrowest if _cpu_has("avx512_bf16") else "float32"
    known = {"auto": on_cpu if use_cpu_paths() else "bfloat16"} | {name: name for name in PRECISIONS}
    return look_up(known, precision, "precision")


def operand_type(x: jax.Array, channels: int) -> jnp.dtype:
    """For a product of `x` whose narrower side has this many channels."""
    return jnp.dtype(jnp.bfloat16) if products_are_narrow.value and channels >= FEWEST_NARROWED else x.dtype
