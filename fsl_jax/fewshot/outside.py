"""Features from outside fsl_jax: an embedding function of any framework, or an array that it gave earlier."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from fsl_jax.activations import Readout, pooled, pooled_with_patch_mean
from fsl_jax.data.dataset import Dataset
from fsl_jax.data.splits import Split
from fsl_jax.data.store import Store
from fsl_jax.errors import UserError
from fsl_jax.fewshot.embedding import Features, View
from fsl_jax.fewshot.inputs import listed_labels

IMAGES_A_CALL = 64


def _as_readouts(features: Features, readouts: Sequence[Readout]) -> dict[Readout, Features]:
    if features.query.ndim == 2 and set(readouts) - {pooled, pooled_with_patch_mean}:
        raise UserError("One of the heads reads a network's layers, which outside features lack. Name another head.")
    return dict.fromkeys(readouts, features)


def embed_by_function(
    function: Callable, side: int | None, split: Split, readouts: Sequence[Readout], view: View | None
) -> dict[Readout, Features]:
    """It is given bytes, of shape (images, side, side, 3). Without a `side` they are as they were stored."""

    def embedded(rows: np.ndarray, view: View | None) -> np.ndarray:
        images = split.images[rows]
        if view:
            images = np.rint(255 * np.asarray(view(images / np.float32(255))).clip(0, 1)).astype(np.uint8)
        if side and side != images.shape[1]:
            images = np.stack([Image.fromarray(image).resize((side, side)) for image in images])
        features = np.asarray(function(images), np.float32)
        if features.ndim < 2 or len(features) != len(rows):
            raise UserError(
                f"An embedding function must give a row for each of {len(rows)} images, not {features.shape}."
            )
        return features

    def whole(view: View | None) -> np.ndarray:
        starts = range(0, len(split), IMAGES_A_CALL)
        return np.concatenate([embedded(split.rows[at : at + IMAGES_A_CALL], view) for at in starts])

    query = whole(view)
    return _as_readouts(Features(whole(None) if view else query, query), readouts)


def stored_features(features: Any, labels: Any) -> Dataset:
    """A dataset whose images are the features."""
    features = np.ascontiguousarray(features, np.float32)
    if features.ndim < 2 or labels is None or isinstance(labels, str):
        raise UserError("Give stored features as an array with a row for each image, and its labels as the data.")
    classes, numbers = np.unique(listed_labels(labels, len(features)), return_inverse=True)
    fingerprint = hashlib.sha256(numbers.tobytes()).hexdigest()[:16]
    unsplit = np.zeros(len(numbers), np.int8)
    store = Store(features, numbers.astype(np.int32), unsplit, tuple(map(str, classes)), fingerprint, "features", True)
    return Dataset("stored features", store, {"all": Split.whole(store)}, "not at all")


def look_up_features(split: Split, readouts: Sequence[Readout], view: View | None) -> dict[Readout, Features]:
    if view:
        raise UserError("Stored features cannot be distorted. Give an embedding function and the images.")
    features = split.images[split.rows]
    return _as_readouts(Features(features, features), readouts)
