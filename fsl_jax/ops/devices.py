"""How work is sized for the backend at hand: its batches, and how many of its devices to use."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, pairwise

import jax
from jax.sharding import Mesh

from fsl_jax.cores import usable_cores
from fsl_jax.ops.backend import use_cpu_paths
from fsl_jax.sharding import data_mesh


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


def overlapped[B, R](launch: Callable[[B], R], batches: Iterable[B]) -> Iterator[R]:
    """The result of each batch, in order, with the hardware kept busy. `launch` must call no LAPACK routine.

    An accelerator is given the next batch before one is read. A CPU's cores each take batches of their own, which stay
    in their own caches and never wait for each other.
    """
    batches = iter(batches)
    first = [launch(batch) for batch in islice(batches, 1)]  # Alone, so that it is compiled once.
    if not devices_are_cores():
        yield from (result for result, _ in pairwise(chain(first, map(launch, batches), first)))
        return
    with ThreadPoolExecutor(usable_cores()) as pool:
        yield from chain(first, pool.map(lambda batch: jax.block_until_ready(launch(batch)), batches))
