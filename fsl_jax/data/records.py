"""The one stream that every reader yields."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from fsl_jax.data.images import ImageLike

SPLIT_NAMES = {
    "train": ("train", "training", "base", "meta-train", "train_train", "images_background"),
    "val": ("val", "valid", "validation", "meta-val", "validate", "validating", "dev"),
    "test": ("test", "testing", "novel", "meta-test", "eval", "evaluation", "holdout", "images_evaluation"),
}
# Words that go with a split's name and say nothing more.
FILLERS = re.compile(r"(data)?_?sets?|data|images?|imgs?|photos?|files?|folder|dir|split|seg|meta|labels?|[\W\d_]")
LABEL_FIELDS = ("label", "fine_label", "labels", "class", "category")
MOST_NAMED = 10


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
    left_out: tuple[str, ...] = ()  # Folders and tables that hold no examples.


def reading_line(form: str, counts: Mapping[str, int], left_out: Sequence[str] = ()) -> str:
    """What was read. `counts` has the images of each class, or those without labels under the empty name."""
    shown = ", ".join(f"{name} {count:,}" for name, count in islice(sorted(counts.items()), MOST_NAMED))
    classes = f"of {len(counts):,} class{'es' * (len(counts) > 1)} ({shown}{', …' * (len(counts) > MOST_NAMED)})"
    omitted = f" Left out: {', '.join(left_out[:MOST_NAMED])}." if left_out else ""
    return f"Read {form}: {sum(counts.values()):,} images {classes if any(counts) else 'without labels'}.{omitted}"


def composed(text: str) -> str:
    """macOS stores an accented letter as two code points, and spreadsheets as one. Both must name the same thing."""
    return unicodedata.normalize("NFC", text)


def split_called(name: str) -> str:
    """The split that a folder or file of this name holds, or nothing."""
    spellings = {name.strip().lower(), FILLERS.sub("", name.lower())}
    return next((split for split, names in SPLIT_NAMES.items() if spellings.intersection(names)), "")


def split_in_name(name: str) -> str:
    """The split that a longer file name mentions last, as in CIFAR_FS_val or train-00000-of-00004, or nothing."""
    return next(filter(None, map(split_called, re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", name)[::-1])), "")


def numbered_class(split: str, label: object) -> str:
    """A name for a class that a source only numbers. Some number each split from zero."""
    return label if isinstance(label, str) else f"{split} class {label:03}"
