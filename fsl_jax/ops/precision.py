"""The precisions. In `mixed`, large dense products take bfloat16 operands, and all else is float32."""

from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp

from fsl_jax.errors import look_up
from fsl_jax.ops.backend import use_cpu_paths

# The type of each one's activations.
PRECISIONS = {"float32": "float32", "mixed": "float32", "bfloat16": "bfloat16"}
# With fewer channels, converting the operands costs more than it saves.
FEWEST_NARROWED = 64
# Set around a training step or a batch's embedding in `mixed` precision.
products_are_narrow = jax.make_user_context(default_value=False)


@cache
def _cpu_has_bfloat16() -> bool:
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


def settled_precision(precision: str = "auto") -> str:
    """`auto` is the fastest here. Without the instructions for it, bfloat16 is slower than float32."""
    on_cpu = "mixed" if _cpu_has_bfloat16() else "float32"
    known = {"auto": on_cpu if use_cpu_paths() else "bfloat16"} | {name: name for name in PRECISIONS}
    return look_up(known, precision, "precision")


def operand_type(x: jax.Array, channels: int) -> jnp.dtype:
    """For a product of `x` whose narrower side has this many channels."""
    return jnp.dtype(jnp.bfloat16) if products_are_narrow.value and channels >= FEWEST_NARROWED else x.dtype
