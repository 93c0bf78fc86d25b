"""Batches on the devices: gathered there from a resident copy, or streamed from the store through Grain."""

from collections.abc import Generator, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from fsl_jax.data.samplers import Sampler
from fsl_jax.data.splits import Split
from fsl_jax.errors import look_up
from fsl_jax.sharding import by_rows, place, read_rows, replicated

# `images` in bytes and `labels`, both split over the mesh by rows.
Batch = dict[str, jax.Array]


def is_resident(split: Split, mesh: Mesh, placement: str) -> bool:
    # A CPU reports no limit, and there a resident copy would only duplicate the store's pages.
    limit = (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", 0)
    fits = len(split) * split.images[0].nbytes < limit / 8
    return look_up({"auto": fits, "device": True, "stream": False}, placement, "placement")


def batches(
    split: Split, sampler: Sampler, spans: Sequence[range], mesh: Mesh, placement: str = "auto"
) -> Generator[Batch]:
    """The batch for each span of steps. One of several steps is a stack of their batches."""
    import grain  # Slow to import, and only training needs it.

    resident = is_resident(split, mesh, placement)
    images = place(split.images[split.rows], replicated(mesh)) if resident else None
    # What hosts move for a resident split is positions, and for a streamed one the images themselves.
    source, rows = (np.arange(len(split), dtype=np.int32),) * 2 if resident else (split.images, split.rows)

    def load(span: range) -> tuple[jax.Array, jax.Array]:
        positions = sampler(span[0]) if len(span) == 1 else np.stack([sampler(step) for step in span])
        return read_rows(source, rows[positions], mesh), read_rows(split.labels, positions, mesh)

    @jax.jit
    def gather(images: jax.Array, positions: jax.Array) -> jax.Array:
        return jax.lax.with_sharding_constraint(images[positions], by_rows(mesh, positions.ndim - 1))

    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)
    loaded = iter(grain.MapDataset.source(spans).map(load).to_iter_dataset(options))
    try:
        for moved, labels in loaded:
            yield {"images": gather(images, moved) if resident else moved, "labels": labels}
    finally:
        loaded.close()
