"""The one stream that every reader yields."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fsl_jax.data.images import ImageLike

SPLIT_NAMES = {
    "train": ("train", "training", "base", "meta-train", "train_train", "train_val", "train_test"),
    "val": ("val", "valid", "validation", "meta-val"),
    "test": ("test", "testing", "novel", "meta-test"),
}


class Record(NamedTuple):
    image: ImageLike
    label: str = ""  # The class's name, or nothing for an unlabelled image.
    split: str = ""  # train, val or test, where the source says.


class Source(NamedTuple):
    """A dataset as a reader found it. A change to one of its `files` outdates what was prepared from it."""

    form: str
    files: Sequence[str]
    records: Callable[[], Iterator[Record]]


def split_called(name: str) -> str:
    """The split that a folder or file of this name holds, or nothing."""
    return next((split for split, names in SPLIT_NAMES.items() if name.strip().lower() in names), "")
