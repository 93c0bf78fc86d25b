"""The forms in which datasets are held. Each reader returns a `Source`, or None for a form that is not its own."""

import os
from pathlib import Path

from fsl_jax.data.listing import SUFFIXES, is_hidden, list_files
from fsl_jax.data.readers import archives
from fsl_jax.data.readers.archives import Member
from fsl_jax.data.readers.cub import read_cub
from fsl_jax.data.readers.folders import read_folders
from fsl_jax.data.readers.parquet import read_parquet
from fsl_jax.data.readers.pickles import read_arrays
from fsl_jax.data.readers.tables import read_tables
from fsl_jax.data.readers.tfds import read_tfds
from fsl_jax.data.records import Record, Source
from fsl_jax.errors import UserError

TFDS = "tfds:"
# Any other value of `labels`, but for `auto`, names a table's column.
FOLDER_LABELS = ("folders", "subfolders", "none")


def find_source(location: str, *, boxes: bool = False, labels: str = "auto") -> Source:
    """`location` is `tfds:NAME`, or the path of a folder, an archive, a table or a Parquet file."""
    source = read_tfds(location.removeprefix(TFDS)) if location.startswith(TFDS) else _read(location, boxes, labels)
    if boxes and not source.cropped_to_boxes:
        raise UserError(f"Cropping to boxes needs CUB's own folder with bounding_boxes.txt, which {location} is not.")
    if labels != "none":
        return source
    records = source.records
    return source._replace(records=lambda: (record._replace(label="") for record in records()), classes=frozenset())


def image_files(path: str | os.PathLike) -> list[str | Member]:
    """The images under a folder or in an archive, or the one file named."""
    if isinstance(path, Member):
        return [path]
    path = os.path.expanduser(path)
    if archives.is_archive(Path(path)):
        root = archives.unpacked(Path(path))
        files = [_member(file, root, path) for file in list_files(root)]
    elif os.path.isdir(path):
        files = list[str | Member](list_files(path))
    elif file := archives.located(path):
        files = [file]
    else:
        raise UserError(f"{path} does not exist. Check its spelling.")
    if not files:
        raise UserError(f"{path} holds no images ({', '.join(SUFFIXES)}).")
    return files


def _member(file: str | os.PathLike, root: Path, archive: str) -> str | Member:
    return Member(os.fspath(file), os.path.join(archive, os.path.relpath(file, root)))


def _read(location: str, boxes: bool, labels: str) -> Source:
    path, column = Path(location), "" if labels in ("auto", *FOLDER_LABELS) else labels
    if archives.is_archive(path):
        path = archives.unpacked(path)
    if path.is_file():
        archives.require_not_web_page(path)
        source = read_tables(path, column) or read_parquet(path, column)
    else:
        source = _read_folder(path, boxes, labels, column)
    if source is None:
        advice = (
            "Name the folder that holds it" if path.is_file() else "Give a folder with a subfolder of images a class"
        )
        raise UserError(f"{location} holds no images in a known form. {advice}; docs/datasets.md lists the forms.")
    if path == Path(location):
        return source

    def shown_in_archive(record: Record) -> Record:
        is_file = isinstance(record.image, str | Path)
        return record._replace(image=_member(str(record.image), path, location)) if is_file else record

    records = source.records
    return source._replace(records=lambda: map(shown_in_archive, records()))


def _read_folder(folder: Path, boxes: bool, labels: str, column: str) -> Source | None:
    source = read_cub(folder, boxes) or read_arrays(folder)
    if not source and labels not in FOLDER_LABELS:
        source = read_tables(folder, column)
    if source := source or read_parquet(folder, column):
        return source
    # A download usually unpacks into one wrapper folder, perhaps with a note beside it.
    entries = [entry for entry in folder.iterdir() if not is_hidden(entry.name) and not _is_note(entry)]
    if len(entries) == 1 and entries[0].is_dir():
        inner = _read_folder(entries[0], boxes, labels, column)
        return inner and inner._replace(wrappers=(entries[0].name, *inner.wrappers))
    if column:
        raise UserError(
            f"{folder} holds no table with a column '{column}'. For folders, labels is {', '.join(FOLDER_LABELS)}."
        )
    return read_folders(folder, labels)


def _is_note(entry: Path) -> bool:
    return entry.suffix.lower() in ("", ".txt", ".md", ".pdf", ".yaml") and entry.is_file()
