"""Embedding many images through a few fixed batch shapes, so that a new count of images compiles nothing."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from fsl_jax.augment.geometry import to_unit_range
from fsl_jax.console import progress_bar
from fsl_jax.data.splits import Split
from fsl_jax.models.encoder import Encoder, Role
from fsl_jax.sharding import fitted_mesh, read_rows, replicated

# A change to images in [0, 1], made on the device before they are embedded.
View = Callable[[Array], Array]
FEW_IMAGES = 16
# What a caller that streams images hands over at a time.
IMAGES_AT_ONCE = 256


class Features(NamedTuple):
    """Every image of a split, embedded once as a support and once as a query. One tower gives one array for both."""

    support: np.ndarray
    query: np.ndarray
    base_mean: np.ndarray | None = None  # Of the training classes, for the heads that centre on it.


def batch_size(encoder: Encoder, count: int, mesh: Mesh) -> int:
    pixels = encoder.query.cpu_batch_pixels if jax.default_backend() == "cpu" else 2**23
    full = 1 << max(0, (pixels // encoder.card.image_size**2).bit_length() - 1)
    smaller = (1, FEW_IMAGES, math.ceil(IMAGES_AT_ONCE / mesh.size))
    return mesh.size * min([full, *(size for size in smaller if count <= size * mesh.size)])


def _embed_batch(encoder: Encoder, images: Array, role: Role, view: View | None, mesh: Mesh) -> Array:
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        return encoder.embed(view(to_unit_range(images)) if view else images, role)


def embed_rows(
    encoder: Encoder, images: np.ndarray, rows: np.ndarray, role: Role = "query", view: View | None = None
) -> np.ndarray:
    """The features of `images[rows]`, computed on every device."""
    mesh = fitted_mesh(jax.device_count(), 1 if len(rows) <= FEW_IMAGES else math.inf)
    encoder, size = jax.device_put(encoder, replicated(mesh)), batch_size(encoder, len(rows), mesh)
    features = np.empty((len(rows) + -len(rows) % size, encoder.feature_count), np.float32)
    padded = np.resize(rows, len(features))
    embed = jax.jit(_embed_batch, static_argnums=(2, 3, 4), out_shardings=replicated(mesh))
    pending = None
    with progress_bar() as bar:
        job = bar.add_task("Embedding", total=len(rows), status="images", visible=len(rows) > 8 * size)
        # Each batch is collected after the next is launched, so the device never waits for the host.
        for start in range(0, len(features) + size, size):
            finished = pending
            if start < len(features):
                pending = embed(encoder, read_rows(images, padded[start : start + size], mesh), role, view, mesh)
            if finished is not None:
                features[start - size : start] = finished
                bar.update(job, completed=min(start, len(rows)))
    return features[: len(rows)]


def embed_split(encoder: Encoder, split: Split, query_view: View | None = None) -> Features:
    query = embed_rows(encoder, split.images, split.rows, "query", query_view)
    if encoder.is_dual or query_view:
        return Features(embed_rows(encoder, split.images, split.rows, "support"), query)
    return Features(query, query)
