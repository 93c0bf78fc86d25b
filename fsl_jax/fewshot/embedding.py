"""Embedding many images through a few fixed batch shapes, so that a new count of images compiles nothing."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from fsl_jax import ops
from fsl_jax.activations import Readout, pooled, pooled_with_patch_mean
from fsl_jax.arrays import named_arrays
from fsl_jax.augment.geometry import resize, to_unit_range
from fsl_jax.console import progress_bar
from fsl_jax.data.splits import Split
from fsl_jax.disk_cache import DiskCache
from fsl_jax.errors import UserError
from fsl_jax.files import digest
from fsl_jax.heads.views import views
from fsl_jax.models.encoder import Encoder, Role
from fsl_jax.models.narrowing import narrowed
from fsl_jax.models.storage import weights_fingerprint
from fsl_jax.sharding import read_rows, replicated

# A change to images in [0, 1], made on the device before they are embedded.
View = Callable[[Array], Array]
FEW_IMAGES = 16
# What a caller that streams images hands over at a time.
IMAGES_AT_ONCE = 256
MOST_FEATURE_BYTES = 8 * 10**9
# Part of the key of cached features. Raise it when a network or a readout would give others.
REVISION = 1
LARGE_NETWORK = 5 * 10**6  # Parameters.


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
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh), encoder.in_own_precision():
        pixels = resize(view(to_unit_range(images)) if view else images, encoder.image_size)
        activations = encoder.activations(pixels, role)
        return [read(activations).astype(np.float32) for read in readouts]


class Embedder:
    """An encoder that is placed on the devices once, for any number of calls."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._mesh = ops.fitted_mesh(1, most_cores=1)

    @cached_property
    def _placed(self) -> Encoder:
        return jax.device_put(narrowed(self.encoder), replicated(self._mesh))

    @cached_property
    def _model_identity(self) -> str:
        encoder = self.encoder
        parts = encoder.architecture, encoder.preprocessing, encoder.precision, jax.default_backend(), REVISION
        return digest([weights_fingerprint(encoder), *parts])

    def identity(self, readouts: Sequence[Readout], role: Role) -> str | None:
        """A name for what is computed. None if another package's code takes part, which may change unannounced."""
        code: list[Any] = [type(self.encoder.query), *readouts]
        if not all(getattr(part, "__module__", "").startswith("fsl_jax.") for part in code):
            return None
        return digest([self._model_identity, *(part.__qualname__ for part in code), self.encoder.is_dual and role])

    def batches(
        self, images: np.ndarray, rows: np.ndarray, readouts: Sequence[Readout], role: Role, view: View | None = None
    ) -> Iterator[list[np.ndarray]]:
        """Each readout of `images[rows]`, a batch at a time."""
        mesh, size = self._mesh, batch_size(self.encoder, len(rows), self._mesh)
        embed = jax.jit(
            _embed_batch,
            static_argnums=(2, 3, 4, 5),
            out_shardings=replicated(mesh),
            compiler_options=ops.compiler_options(),
        )

        def launch(batch: np.ndarray) -> list[Array]:
            return embed(self._placed, read_rows(images, batch, mesh), tuple(readouts), role, view, mesh)

        batches = np.resize(rows, (math.ceil(len(rows) / size), size))  # The last is filled up with repeats.
        for number, parts in enumerate(ops.overlapped(launch, batches)):
            yield [np.asarray(part)[: len(rows) - number * size] for part in parts]

    def read_out(
        self, images: np.ndarray, rows: np.ndarray, readouts: Sequence[Readout], role: Role, view: View | None = None
    ) -> list[np.ndarray]:
        """Each readout of `images[rows]`, from one pass through the network on every device."""
        features: list[np.ndarray] = []
        done = 0
        with progress_bar() as bar:
            job = bar.add_task("Embedding", total=len(rows), status="images", visible=len(rows) > IMAGES_AT_ONCE)
            for parts in self.batches(images, rows, readouts, role, view):
                features = features or [_room_for(len(rows), part) for part in parts]
                for whole, part in zip(features, parts, strict=True):
                    whole[done : done + len(part)] = part
                done += len(parts[0])
                bar.update(job, completed=done)
        return features

    def read_through_cache(
        self, images: np.ndarray, rows: np.ndarray, readouts: Sequence[Readout], role: Role, view: View | None = None
    ) -> list[np.ndarray]:
        """The same, with each chunk's features kept by its pixels. Beside a large network, all heads' come cheap."""
        is_large = sum(array.size for array in named_arrays(self.encoder).values()) > LARGE_NETWORK
        computed = list(dict.fromkeys([*[pooled, pooled_with_patch_mean, views] * is_large, *readouts]))
        names = {read: None if view else self.identity([read], role) for read in computed}
        cache, features = DiskCache(), list[np.ndarray]()
        with progress_bar() as bar:
            job = bar.add_task("Embedding", total=len(rows), status="images", visible=len(rows) > IMAGES_AT_ONCE)
            for start in range(0, len(rows), IMAGES_AT_ONCE):
                chunk = images[rows[start : start + IMAGES_AT_ONCE]]
                content = chunk.shape, hashlib.sha256(chunk.data).hexdigest()
                keys = {read: name and (name, content) for read, name in names.items()}
                found = {read: entry["features"] for read in readouts if (entry := cache.get(keys[read], ["features"]))}
                if len(found) < len(readouts):
                    parts = zip(*self.batches(chunk, np.arange(len(chunk)), computed, role, view), strict=True)
                    found = dict(zip(computed, map(np.concatenate, parts), strict=True))
                    for read, part in found.items():
                        cache.put(keys[read], {"features": part})
                features = features or [_room_for(len(rows), found[read]) for read in readouts]
                for whole, read in zip(features, readouts, strict=True):
                    whole[start : start + len(chunk)] = found[read]
                bar.advance(job, len(chunk))
        return features


def _room_for(count: int, batch: np.ndarray) -> np.ndarray:
    if (size := count * batch.nbytes / len(batch)) > MOST_FEATURE_BYTES:
        raise UserError(
            f"The features of {count:,} images would take {size / 1e9:.0f} GB, and the limit is "
            f"{MOST_FEATURE_BYTES / 1e9:.0f}. Embed fewer, with --images-per-class or eval.images_per_class."
        )
    return np.empty((count, *batch.shape[1:]), np.float32)


def embed_rows(
    encoder: Encoder, images: np.ndarray, rows: np.ndarray, role: Role = "query", reads: Readout = pooled
) -> np.ndarray:
    return Embedder(encoder).read_out(images, rows, [reads], role)[0]


def embed_split(
    encoder: Encoder, split: Split, readouts: Sequence[Readout], query_view: View | None = None, *, cached: bool = False
) -> dict[Readout, Features]:
    embedder = Embedder(encoder)
    # Hosts must all run the same batches, whatever their caches hold.
    read_out = embedder.read_through_cache if cached and jax.process_count() == 1 else embedder.read_out
    support = query = read_out(split.images, split.rows, readouts, "query", query_view)
    if encoder.is_dual or query_view:
        support = read_out(split.images, split.rows, readouts, "support")
    return dict(zip(readouts, map(Features, support, query), strict=True))
