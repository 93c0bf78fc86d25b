"""Large weights on several accelerators: each device stores a part, and a layer moves whichever is less."""

import math

import jax
from jaxtyping import Array, Float

from fsl_jax.ops.backend import use_cpu_paths
from fsl_jax.ops.dense import dense
from fsl_jax.sharding import devices_in_step, everywhere, spread_along, spread_rows

# A smaller array costs more in the latency of its collectives than it saves.
SMALLEST_SPLIT = 2**17
# Set around a step whose weights lie as `storage_axis` says. Elsewhere, as in embedding, each device has them whole.
weights_are_split = jax.make_user_context(default_value=False)


def storage_axis(shape: tuple[int, ...], devices: int) -> int | None:
    """The axis to split an array along, by default. A CPU's devices share their memory, and split nothing."""
    if use_cpu_paths() or devices == 1 or len(shape) < 2 or math.prod(shape) < SMALLEST_SPLIT:
        return None
    return next((axis for axis in reversed(range(len(shape))) if shape[axis] % devices == 0), None)


def _stored_axis(weights: Array) -> int | None:
    return storage_axis(weights.shape, devices_in_step()) if weights_are_split.value else None


def whole_weights(weights: Array) -> Array:
    """Gathered on every device. Cast them first, so that fewer bytes move."""
    if (axis := _stored_axis(weights)) is None:
        return weights
    # Pinned in its parts first, or XLA would gather what they were cast from.
    return _gathered(spread_along(weights, axis))


@jax.custom_vjp
def _gathered(weights: Array) -> Array:
    return everywhere(weights)


# The gradient is left free, so that each device receives the sum for its own part alone.
_gathered.defvjp(lambda weights: (everywhere(weights), None), lambda _, gradient: (gradient,))


def wide_dense(x: Float[Array, "b c"], kernel: Float[Array, "c d"]) -> Float[Array, "b d"]:
    """With fewer rows than the kernel has columns, the rows move to the kernel's parts, and not those to the rows."""
    if _stored_axis(kernel) == 1 and len(x) < kernel.shape[1]:
        return spread_along(dense(everywhere(x), spread_along(kernel, 1)), 1)
    return dense(x if use_cpu_paths() else spread_rows(x), whole_weights(kernel))
