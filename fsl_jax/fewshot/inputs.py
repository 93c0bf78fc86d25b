"""The images and labels that a caller hands to the classifier, as one list of each."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fsl_jax.data.images import ImageLike, image_files, is_hidden, list_files
from fsl_jax.data.records import composed
from fsl_jax.errors import UserError

# Paths, folders, PIL images or arrays of pixels; or one of these.
Images = Iterable[ImageLike] | ImageLike
MOST_CHANNELS = 4


def labelled_files(folder: str | os.PathLike) -> tuple[list[str], list[str]]:
    """The images under each subfolder, and that subfolder's name for each."""
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise UserError(f"{folder} is not a folder. Give one with a subfolder of example images for each class.")
    if loose := list_files(root, depth=0):
        raise UserError(f"{loose[0]} is in no class's subfolder. Put each example in a subfolder named for its class.")
    classes = {
        entry.name: list_files(entry)
        for entry in sorted(root.iterdir())
        if entry.is_dir() and not is_hidden(entry.name)
    }
    if empty := [name for name, files in classes.items() if not files]:
        raise UserError(f"The class folder {root / empty[0]} holds no images. Add some, or remove it.")
    labels = [composed(name) for name, files in classes.items() for _ in files]
    return [file for files in classes.values() for file in files], labels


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
