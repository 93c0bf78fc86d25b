"""The one stream that every reader yields."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fsl_jax.data.images import ImageLike

SPLIT_NAMES = {
    "train": ("train", "training", "base", "meta-train", "train_train"),
    "val": ("val", "valid", "validation", "meta-val"),
    "test": ("test", "testing", "novel", "meta-test"),
}
LABEL_FIELDS = ("label", "fine_label", "labels", "class", "category")


class Record(NamedTuple):
    image: ImageLike
    label: str = ""  # The class's name, or nothing for an unlabelled image.
    split: str = ""  # train, val or test, where the source says.
    box: tuple[int, int, int, int] | None = None  # The part to keep: left, top, right and bottom.


class Source(NamedTuple):
    """A dataset as a reader found it. A change to one of its `files` outdates what was prepared from it."""

    form: str
    files: Iterable[str]  # Read once.
    records: Callable[[], Iterator[Record]]
    classes: frozenset[str] = frozenset()  # Where they are known without reading the records.
    cropped_to_boxes: bool = False
    # For images in folders: the lone folders that lie above them all, outermost first, and class folders with no image.
    wrappers: tuple[str, ...] = ()
    empty_folders: tuple[str, ...] = ()


def composed(text: str) -> str:
    """macOS stores an accented letter as two code points, and spreadsheets as one. Both must name the same thing."""
    return unicodedata.normalize("NFC", text)


def split_called(name: str) -> str:
    """The split that a folder or file of this name holds, or nothing."""
    return next((split for split, names in SPLIT_NAMES.items() if name.strip().lower() in names), "")


def split_in_name(name: str) -> str:
    """The split that a longer file name mentions last, as in CIFAR_FS_val or train-00000-of-00004, or nothing."""
    return next(filter(None, map(split_called, re.split(r"[\W_]", name)[::-1])), "")


def numbered_class(split: str, label: object) -> str:
    """A name for a class that a source only numbers. Some number each split from zero."""
    return label if isinstance(label, str) else f"{split} class {label:03}"
