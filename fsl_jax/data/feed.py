"""Batches on the devices: gathered there from a resident copy, or streamed from the store through Grain."""

from collections.abc import Generator

import jax
import numpy as np
from jax.sharding import Mesh

from fsl_jax.data.samplers import Sampler
from fsl_jax.data.splits import Split
from fsl_jax.errors import look_up
from fsl_jax.sharding import by_rows, place, read_rows, replicated

# `images` in bytes and `labels`, both split over the mesh by rows.
Batch = dict[str, jax.Array]


def _fits_on_device(split: Split, mesh: Mesh) -> bool:
    # A CPU reports no limit, and there a resident copy would only duplicate the store's pages.
    limit = (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", 0)
    return len(split) * split.images[0].nbytes < limit / 8


def batches(split: Split, sampler: Sampler, steps: range, mesh: Mesh, placement: str = "auto") -> Generator[Batch]:
    import grain  # Slow to import, and only training needs it.

    resident = look_up({"auto": _fits_on_device(split, mesh), "device": True, "stream": False}, placement, "placement")
    images = place(split.images[split.rows], replicated(mesh)) if resident else None
    gather = jax.jit(lambda images, positions: images[positions], out_shardings=by_rows(mesh))
    # What hosts move for a resident split is positions, and for a streamed one the images themselves.
    source, rows = (np.arange(len(split), dtype=np.int32),) * 2 if resident else (split.images, split.rows)

    def load(step: int) -> tuple[jax.Array, jax.Array]:
        positions = sampler(step)
        return read_rows(source, rows[positions], mesh), read_rows(split.labels, positions, mesh)

    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)
    loaded = iter(grain.MapDataset.range(steps.start, steps.stop).map(load).to_iter_dataset(options))
    try:
        for moved, labels in loaded:
            yield {"images": gather(images, moved) if resident else moved, "labels": labels}
    finally:
        loaded.close()
