"""Image files in folders: a folder a class, with or without split folders above, or no classes at all."""

import os
from pathlib import Path

from fsl_jax.data.images import list_files
from fsl_jax.data.records import Record, Source, split_called
from fsl_jax.errors import UserError


def class_folders(files: list[str], root: str | os.PathLike) -> list[Record]:
    """Label each of the files under `root` by the first folder below it that is not a wrapper or a split."""
    prefix = os.path.join(root, "")
    folders = {
        folder: Path(folder[len(prefix) :]).parts for folder in {os.path.dirname(file) + os.sep for file in files}
    }
    # Archives unpack into wrappers, such as cifar100/ or images/, that hold nothing but the real tree.
    depth = len(os.path.commonprefix(list(folders.values())))
    tops = {parts[depth] for parts in folders.values() if len(parts) > depth}
    has_splits = bool(tops) and all(map(split_called, tops))
    places = {}
    for folder, parts in folders.items():
        names = (*parts[depth:], "", "")
        places[folder] = (names[1], split_called(names[0])) if has_splits else (names[0], "")
    records = [Record(file, *places[os.path.dirname(file) + os.sep]) for file in files]
    loose = [record.image for record in records if not record.label]
    if 0 < len(loose) < len(records):
        raise UserError(
            f"{len(loose)} images, such as {loose[0]!s}, lie beside the class folders and so have no class. "
            "Move them into one, or out of the tree."
        )
    return records


def read_folders(path: Path) -> Source | None:
    files = list_files(path) if path.is_dir() else []
    if not files:
        return None
    records = class_folders(files, path)
    return Source(f"image folders under {path}", files, lambda: iter(records))
