"""A loop that may end early."""

from collections.abc import Callable

import jax
from jaxtyping import Array

from fsl_jax.ops.backend import use_cpu_paths


def repeat_until[T](is_done: Callable[[T], Array], advance: Callable[[T], T], start: T, most_steps: int) -> T:
    """`advance` must leave a finished state as it is.

    An accelerator takes every step, because it would have to ask the host after each one whether to go on.
    """
    if not use_cpu_paths():
        return jax.lax.fori_loop(0, most_steps, lambda _, state: advance(state), start)
    return jax.lax.while_loop(
        lambda counted: (counted[0] < most_steps) & ~is_done(counted[1]),
        lambda counted: (counted[0] + 1, advance(counted[1])),
        (0, start),
    )[1]
