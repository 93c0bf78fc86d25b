"""The images and labels that a caller hands to the classifier, as one list of each."""

import io
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from fsl_jax.data.images import ImageLike
from fsl_jax.data.readers import image_files
from fsl_jax.data.records import composed
from fsl_jax.errors import UserError

# Paths, folders, PIL images or arrays of pixels; or one of these.
Images = Iterable[ImageLike] | ImageLike
MOST_CHANNELS = 4


def listed_images(images: Images) -> list[ImageLike]:
    listed: list[ImageLike] = []
    for image in _one_by_one(images):
        if isinstance(image, str | os.PathLike):
            listed += image_files(image)
        elif isinstance(image, Image.Image | bytes):
            listed.append(image)
        elif hasattr(image, "read"):
            listed.append(image.read())
        elif hasattr(image, "__array__"):
            listed.append(np.asarray(image))
        else:
            raise UserError(f"An image is a path, a PIL image or an array of pixels, not a {type(image).__name__}.")
    return listed


def _one_by_one(images: Any) -> Iterable[Any]:
    if isinstance(images, str | os.PathLike | bytes | io.IOBase | Image.Image) or not isinstance(images, Iterable):
        return [images]
    if not hasattr(images, "__array__"):
        return images
    array = np.asarray(images)
    if array.dtype.kind not in "biuf":  # Paths, perhaps as a table's column.
        return array.ravel()
    if array.ndim < 3 or (array.ndim == 3 and array.shape[-1] <= MOST_CHANNELS):
        return [array] if array.size else []
    if array.ndim == 3 and len(array) == 3:
        raise UserError(
            f"An array of shape {array.shape} may be one image with its channels first, or three grey images. "
            "Give array.transpose(1, 2, 0) for the one, or list(array) for the three."
        )
    return array


def listed_labels(labels: Any, image_count: int) -> list[Any]:
    """One plain Python value for each image, from a sequence, a column or a single label."""
    array = np.array(labels, object)
    if array.shape[1:] not in ((), (1,)):
        raise UserError(f"The labels have shape {array.shape}. Give one label for each image, not a row of them.")
    if array.size != image_count or not image_count:
        raise UserError(f"There are {image_count} images and {array.size} labels. Give one label for each image.")
    return np.array(array.ravel().tolist()).tolist()


def same_label(first: Any, second: Any) -> bool:
    """A folder names its class in text, so 7 is also '7', and an accent may be encoded either way."""
    return first == second or composed(str(first)) == composed(str(second))
