"""Tables that list images and their classes: Ravi's, easyfsl's, the hub's, Roboflow's, Kaggle's, or a user's own."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fsl_jax.data.listing import is_hidden, list_files
from fsl_jax.data.readers.columns import FILE_NAMES, LABEL_NAMES, Table, read_table
from fsl_jax.data.readers.finder import Finder
from fsl_jax.data.records import Record, Source, composed, split_called, split_in_name
from fsl_jax.errors import UserError, how_to_set
from fsl_jax.spreadsheets import PREDICTIONS_START, SUGGESTIONS_HEADER, original_text

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
# Their labels are guesses or placeholders.
NOT_LABELS = re.compile(r"submission|^metrics$", re.IGNORECASE)


class _Listing(NamedTuple):
    table: Table
    labels: list[str | None]
    finder: Finder
    split: str


def _records(listing: _Listing, seen: dict[str, str], split: str) -> Iterator[Record]:
    table = listing.table
    columns = table.rows, table.cells(table.file_column), listing.labels, table.splits
    may_be_passed_over = tuple(table.header) == SUGGESTIONS_HEADER
    for (line, _), file, label, own_split in zip(*columns, strict=True):
        if label is None or (not label and (not file or may_be_passed_over or split_called(own_split) == "test")):
            continue
        where, label = f"{table.path}, line {line}", original_text(label)
        found = listing.finder(file, label, split_called(own_split) or listing.split)
        if len(found) != 1:
            problem = f"matches {len(found)} images; give its folder too" if found else "is not among the images"
            raise UserError(f"{where}: '{file}' {problem}. They are looked for under the table's folder.")
        if not label:
            raise UserError(f"{where}: '{file}' has no label. Fill it in or delete the row.")
        if own_split and not split_called(own_split):
            raise UserError(f"{where}: the split '{own_split}' is not train, val or test.")
        if (key := os.fspath(found[0])) not in seen:
            seen[key] = label
            yield Record(found[0], label, split_called(own_split) or split)
        elif composed(seen[key]) != composed(label):
            raise UserError(f"{where}: '{file}' is labelled both '{seen[key]}' and '{label}'.")


def _guessed_labels(table: Table, finder: Finder, is_named: bool) -> list[str | None] | None:
    """From the one column that can be the classes, unless the folders may be."""
    others, repeating = table.other_columns(), table.repeating_columns()
    files = (finder(cell) for cell in table.cells(table.file_column))
    folders = [Path(found[0]).parent.name if len(found) == 1 else "" for found in files]
    if not is_named and len({name for name in folders if name and not split_called(name)}) > 1:
        pairs = (set(zip(folders, table.cells(column), strict=True)) for column in repeating)
        if not repeating or any(len(both) == len({*folders}) == len({label for _, label in both}) for both in pairs):
            return None
        raise UserError(
            f"The images that {table.path} lists lie in several folders. {table.doubt(repeating)} "
            f"If they are the folders, add {how_to_set('labels', 'folders')}."
        )
    if len(candidates := repeating or others) > 1:
        raise UserError(f"{table.path} does not say which column holds the classes. {table.doubt(candidates)}")
    return list(table.cells(candidates[0])) if candidates else None


def _listing(path: Path, finder: Finder, split: str, column: str, is_named: bool) -> _Listing | None:
    """None for a table that labels no image."""
    if (table := read_table(path, finder)) is None:
        has_class_folders = sum(entry.is_dir() for entry in finder.root.iterdir()) > 1
        # One that cannot be read must not leave the images passing for unlabelled.
        if is_named or (split != "test" and (split_called(path.stem) or not has_class_folders) and finder.files):
            raise UserError(
                f"{path} needs a header above a column that names the images, such as '{FILE_NAMES[0]}', "
                f"and a column of classes, such as '{LABEL_NAMES[0]}'."
            )
        return None
    if column and not is_named and not table.other_columns():
        return None
    labels = table.stated_labels(column) or _guessed_labels(table, finder, is_named)
    if not labels or (split == "test" and set(labels) <= {"", "-1"}):
        return None
    return _Listing(table, labels, finder, split)


def _tables_in(folder: Path) -> dict[Path, tuple[Path, str]]:
    """Each table that may label a folder's images, with the folder to find them under and its split."""
    inner = [entry for entry in sorted(folder.iterdir()) if entry.is_dir() and not is_hidden(entry.name)]
    places = {place: folder for place in (folder, *inner) if place == folder or place.name in ("split", "splits")}
    places |= {place: place for place in inner if split_called(place.name)}
    tables = {
        table: (root, split_in_name(table.stem) if root == folder else split_called(root.name))
        for place, root in places.items()
        for table in map(Path, list_files(place, TABLE_SUFFIXES, depth=0))
        if not NOT_LABELS.search(table.stem) and not _holds_predictions(table)
    }
    return {
        table: place for table, place in tables.items() if split_called(table.stem) and place[0] == folder
    } or tables


def _holds_predictions(table: Path) -> bool:
    with table.open("rb") as file:
        return file.readline().startswith(PREDICTIONS_START)


def read_tables(path: Path, column: str = "") -> Source | None:
    """`path` is one table, or a folder with tables in it, in its `split` subfolder or in its splits' own folders."""
    is_named = not path.is_dir()
    if is_named and path.suffix.lower() not in TABLE_SUFFIXES:
        return None
    places, finder_of = {path: (path.parent, split_called(path.stem))} if is_named else _tables_in(path), cache(Finder)
    found = {
        table: _listing(table, finder_of(root), split, column, is_named) for table, (root, split) in places.items()
    }
    if not (listings := list(filter(None, found.values()))):
        if is_named:
            raise UserError(f"{path} lists images but no classes. Add a column called '{LABEL_NAMES[0]}'.")
        return None
    names = {table: table.relative_to(path.parent if is_named else path).as_posix() for table in found}
    labelling = [names[listing.table.path] for listing in listings]
    if len(listings) > 1 and not all(listing.split for listing in listings):
        raise UserError(f"{path} holds several tables of labels: {labelling[0]}, {labelling[1]}. Name one.")
    has_splits = len(listings) > 1 or (len(found) == 1 and listings[0].table.path.stem.lower() == listings[0].split)

    @cache
    def records() -> list[Record]:
        seen: dict[str, str] = {}
        return [record for listing in listings for record in _records(listing, seen, listing.split * has_splits)]

    def files() -> Iterator[str]:
        yield from (str(listing.table.path) for listing in listings)
        yield from (os.fspath(record.image) for record in records() if isinstance(record.image, str | os.PathLike))

    left_out = tuple(names[table] for table, listing in found.items() if not listing)
    form = f"the table{'s' * (len(listings) > 1)} {', '.join(labelling)}"
    return Source(form, files(), lambda: iter(records()), left_out=left_out)
