"""Image files in folders: a folder a class, with or without split folders above, or no classes at all."""

import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from fsl_jax.data.images import is_hidden, walk_files
from fsl_jax.data.records import Record, Source, split_called
from fsl_jax.errors import UserError

# miniImageNet's folders may come with further images of the training classes, which the benchmark does not use.
SPARE = ("train_val", "train_test")


def _places(folders: dict[str, str], root: Path) -> dict[str, tuple[str, str]]:
    """Each folder's class and split: its first name under `root` that is not a wrapper's or a split's.

    `folders` maps each folder that holds images to one of them.
    """
    names = {folder: Path(folder).relative_to(root).parts for folder in folders}
    # A wrapper, such as cifar100/ or images/, holds nothing but the real tree.
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*names.values(), strict=False))))
    names = {folder: (*parts[depth:], "", "") for folder, parts in names.items()}
    strays = sorted({top for top, *_ in names.values() if top and not split_called(top)})
    # One class may well be called "base" or "test", so only folders of folders are sure to be splits.
    if strays and len({split_called(top) for top, below, *_ in names.values() if below} - {""}) > 1:
        raise UserError(f"{root} has split folders, and beside them '{strays[0]}', which is none. Move it out.")
    places = {folder: (top, "") if strays else (below, split_called(top)) for folder, (top, below, *_) in names.items()}
    loose = [folders[folder] for folder, (label, _) in places.items() if not label]
    if 0 < len(loose) < len(places):
        raise UserError(f"{loose[0]} lies beside the class folders, and so has no class. Move it into one, or away.")
    return places


def read_folders(root: Path) -> Source | None:
    spare = tuple(os.path.join(root, name, "") for name in SPARE)

    # The tree is walked again for each use, so that memory does not grow with the number of images.
    def files() -> Iterator[str]:
        return (file for file in walk_files(root) if not file.startswith(spare))

    if not (places := _places({os.path.dirname(file): file for file in files()}, root)):
        return None

    def records() -> Iterator[Record]:
        return (Record(file, *places[os.path.dirname(file)]) for file in files())

    classes = frozenset(label for label, _ in places.values())
    top = Path(os.path.commonpath(places))
    used = {part for folder in places for part in Path(folder).relative_to(root).parts[:1]} | set(SPARE)
    empty = [entry for entry in sorted(root.iterdir()) if entry.is_dir() and not is_hidden(entry.name)]
    return Source(
        f"the image folders under {root}",
        files(),
        records,
        classes,
        wrappers=top.relative_to(root).parts,
        empty_folders=tuple(str(entry) for entry in empty if entry.name not in used and top == root),
    )
