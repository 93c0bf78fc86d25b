"""How work is sized for the backend at hand: its precision, its batches, and how many of its devices to use."""

import jax
from jax.sharding import Mesh

from fsl_jax.errors import look_up
from fsl_jax.ops.backend import use_cpu_paths
from fsl_jax.sharding import data_mesh


def compute_dtype(precision: str = "auto") -> str:
    automatic = "float32" if use_cpu_paths() else "bfloat16"
    return look_up({"auto": automatic, "float32": "float32", "bfloat16": "bfloat16"}, precision, "precision")


def pixels_at_once(on_cpu: int) -> int:
    """For embedding, on each device. A CPU is quickest while a layer's activations fit its cache."""
    return on_cpu if use_cpu_paths() else 2**23


def episode_values_at_once() -> int:
    """The features gathered for a batch of episodes should fit a CPU's cache. An accelerator wants far more."""
    return 2**20 if use_cpu_paths() else 2**27


def steps_at_once(pixels: int) -> int:
    """The most to dispatch together, for a step of this many pixels on each device. A short one waits for the host."""
    return 1 if use_cpu_paths() or pixels > 2**21 else 10


def devices_are_cores() -> bool:
    """Whether the devices share one process's CPU, so that any one of them could use all of it."""
    return use_cpu_paths() and jax.process_count() == 1


def fitted_mesh(rows: int, most_cores: float) -> Mesh:
    """Every device. Of a CPU's, the most that divide `rows`, up to `most_cores`."""
    if not devices_are_cores():
        return data_mesh()
    counts = range(1, int(min(jax.device_count(), max(1, most_cores))) + 1)
    return data_mesh(jax.devices()[: max(count for count in counts if rows % count == 0)])
