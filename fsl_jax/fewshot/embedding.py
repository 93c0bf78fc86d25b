"""Embedding many images through a few fixed batch shapes, so that a new count of images compiles nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from fsl_jax import ops
from fsl_jax.activations import Readout, pooled
from fsl_jax.augment.geometry import resize, to_unit_range
from fsl_jax.console import progress_bar
from fsl_jax.data.splits import Split
from fsl_jax.errors import UserError
from fsl_jax.models.encoder import Encoder, Role
from fsl_jax.sharding import read_rows, replicated

# A change to images in [0, 1], made on the device before they are embedded.
View = Callable[[Array], Array]
FEW_IMAGES = 16
# What a caller that streams images hands over at a time.
IMAGES_AT_ONCE = 256
MOST_FEATURE_BYTES = 8 * 10**9


class Features(NamedTuple):
    """Every image of a split, embedded once as a support and once as a query. One tower gives one array for both."""

    support: np.ndarray
    query: np.ndarray
    base_mean: np.ndarray | None = None  # Of the training classes, for the heads that centre on it.


def batch_size(encoder: Encoder, count: int, mesh: Mesh) -> int:
    images = ops.pixels_at_once(encoder.query.cpu_batch_pixels) // encoder.image_size**2
    full = 1 << max(0, images.bit_length() - 1)
    smaller = (1, FEW_IMAGES, math.ceil(IMAGES_AT_ONCE / mesh.size))
    return mesh.size * min([full, *(size for size in smaller if count <= size * mesh.size)])


def _embed_batch(
    encoder: Encoder, images: Array, readouts: tuple[Readout, ...], role: Role, view: View | None, mesh: Mesh
) -> list[Array]:
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        pixels = resize(view(to_unit_range(images)) if view else images, encoder.image_size)
        activations = encoder.activations(pixels, role)
        return [read(activations).astype(np.float32) for read in readouts]


def _embedded_batches(
    encoder: Encoder, images: np.ndarray, rows: np.ndarray, readouts: tuple[Readout, ...], role: Role, view: View | None
) -> Iterator[list[Array]]:
    """The last batch is filled up with repeats."""
    mesh = ops.fitted_mesh(jax.device_count(), 1 if len(rows) <= FEW_IMAGES else math.inf)
    size = batch_size(encoder, len(rows), mesh)
    encoder = jax.device_put(encoder, replicated(mesh))
    embed = jax.jit(_embed_batch, static_argnums=(2, 3, 4, 5), out_shardings=replicated(mesh))
    pending = None
    # Each batch is handed over after the next is launched, so the device never waits for the host.
    for batch in np.resize(rows, (math.ceil(len(rows) / size), size)):
        finished, pending = pending, embed(encoder, read_rows(images, batch, mesh), readouts, role, view, mesh)
        if finished is not None:
            yield finished
    if pending is not None:
        yield pending


def _room_for(count: int, batch: Array) -> np.ndarray:
    if (size := count * batch.nbytes / len(batch)) > MOST_FEATURE_BYTES:
        raise UserError(
            f"The features of {count:,} images would take {size / 1e9:.0f} GB, and the limit is "
            f"{MOST_FEATURE_BYTES / 1e9:.0f}. Embed fewer, with --images-per-class or eval.images_per_class."
        )
    return np.empty((count, *batch.shape[1:]), np.float32)


def read_out(
    encoder: Encoder,
    images: np.ndarray,
    rows: np.ndarray,
    readouts: Sequence[Readout],
    role: Role = "query",
    view: View | None = None,
) -> list[np.ndarray]:
    """Each readout of `images[rows]`, from one pass through the network on every device."""
    features: list[np.ndarray] = []
    done = 0
    with progress_bar() as bar:
        job = bar.add_task("Embedding", total=len(rows), status="images", visible=len(rows) > IMAGES_AT_ONCE)
        for batches in _embedded_batches(encoder, images, rows, tuple(readouts), role, view):
            features = features or [_room_for(len(rows), batch) for batch in batches]
            count = min(len(batches[0]), len(rows) - done)
            for whole, batch in zip(features, batches, strict=True):
                whole[done : done + count] = np.asarray(batch)[:count]
            done += count
            bar.update(job, completed=done)
    return features


def embed_rows(
    encoder: Encoder, images: np.ndarray, rows: np.ndarray, role: Role = "query", reads: Readout = pooled
) -> np.ndarray:
    return read_out(encoder, images, rows, [reads], role)[0]


def embed_split(
    encoder: Encoder, split: Split, readouts: Sequence[Readout], query_view: View | None = None
) -> dict[Readout, Features]:
    support = query = read_out(encoder, split.images, split.rows, readouts, "query", query_view)
    if encoder.is_dual or query_view:
        support = read_out(encoder, split.images, split.rows, readouts, "support")
    return dict(zip(readouts, map(Features, support, query), strict=True))
