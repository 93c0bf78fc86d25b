"""Image files in folders: a folder a class, with or without split folders above, or no classes at all."""

import os
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from fsl_jax.data.images import list_files
from fsl_jax.data.records import Record, Source, split_called
from fsl_jax.errors import UserError

# miniImageNet's folders may come with further images of the training classes, which the benchmark does not use.
SPARE = ("train_val", "train_test")


def class_folders(files: list[str], root: str | os.PathLike) -> Callable[[str], Record]:
    """A function that labels each of the files under `root` by its first folder that is not a wrapper or a split."""
    prefix = os.path.join(root, "")
    folders = {folder: Path(folder[len(prefix) :]).parts for folder in set(map(os.path.dirname, files))}
    # A wrapper, such as cifar100/ or images/, holds nothing but the real tree.
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders.values(), strict=False))))
    tops = {parts[depth] for parts in folders.values() if len(parts) > depth}
    # One class may well be called "base" or "test", so it takes a training folder of folders to make splits.
    nested = {split_called(parts[depth]) for parts in folders.values() if len(parts) > depth + 1}
    has_splits = bool(tops) and all(map(split_called, tops))
    if "train" in nested and not has_splits and len(nested - {""}) > 1:
        stray = min(top for top in tops if not split_called(top))
        raise UserError(f"{root} has split folders, and beside them '{stray}', which is none. Move it out.")
    places = {}
    for folder, parts in folders.items():
        names = (*parts[depth:], "", "")
        places[folder] = (names[1], split_called(names[0])) if has_splits else (names[0], "")
    loose = [file for file in files if not places[os.path.dirname(file)][0]]
    if 0 < len(loose) < len(files):
        raise UserError(
            f"{len(loose)} images, such as {loose[0]}, lie beside the class folders and so have no class. "
            "Move them into one, or out of the tree."
        )
    return lambda file: Record(file, *places[os.path.dirname(file)])


def read_folders(path: Path) -> Source | None:
    spare = tuple(os.path.join(path, name, "") for name in SPARE)
    files = [file for file in list_files(path) if not file.startswith(spare)]
    if not files:
        return None
    record = class_folders(files, path)
    classes = frozenset(record(file).label for file in files)
    return Source(f"the image folders under {path}", files, lambda: map(record, files), classes)
