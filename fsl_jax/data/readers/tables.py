"""CSV files that list images and their classes: Ravi's, easyfsl's, or a user's own."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import charset_normalizer

from fsl_jax.data.images import SUFFIXES, list_files
from fsl_jax.data.readers.archives import require_not_web_page
from fsl_jax.data.records import Record, Source, composed, split_called
from fsl_jax.errors import UserError

# Header names, in order of preference, without case, spaces or punctuation.
COLUMNS = {
    "file": ("filename", "imagename", "filepath", "imagepath", "path", "file", "image", "img", "imageid"),
    "label": ("label", "classname", "class", "category", "labels"),
    "split": ("split", "set", "subset"),
}
TABLE_SUFFIXES = (".csv", ".tsv")
RAVI_NAME = re.compile(r"(n\d{8})(\d{8})\.jpg")


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]] | None:
    """Each data row's line number and cells, or None for a table without a file column and a label column."""
    require_not_web_page(path)
    text = str(charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        for header in reader:
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
            places = {role: next((names.index(n) for n in known if n in names), -1) for role, known in COLUMNS.items()}
            if min(places["file"], places["label"]) >= 0:
                padding = [""] * (len(header) + 1)  # A column that is absent, at -1, reads as empty.
                cells = ({role: [*row, *padding][place].strip() for role, place in places.items()} for row in reader)
                return ((reader.line_num, row) for row in cells if row["file"] or row["label"])
            if reader.line_num > 20:  # Too far down to be a header under a title.
                break
    return None


class _Finder:
    """Finds the files that a row may mean, whatever its letter case, its slashes, or the machine it was written on."""

    def __init__(self, files: list[str]) -> None:
        # By name, with or without the suffix, both alone and under the folder: every class may have its own 1.jpg.
        self.by_name: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.by_folder: dict[str, list[str]] = defaultdict(list)
        for file in sorted(files, key=lambda file: (len(file), file)):  # Numeric order, within an ImageNet class.
            *_, folder, name = _parts(file)
            self.by_folder[folder].append(file)
            for key in product(("", folder), (name, os.path.splitext(name)[0])):
                self.by_name[key].append(file)

    def __call__(self, cell: str, label: str) -> list[str]:
        *folders, name = _parts(cell) or [""]
        anywhere = self.by_name.get(("", name), [])
        if not anywhere and (ravi := RAVI_NAME.fullmatch(name)):
            # Over ImageNet's own folders, Ravi's number is a rank within the class, from 1.
            return self.by_folder[ravi[1]][int(ravi[2]) - 1 : int(ravi[2])]
        if folders and len(self.by_folder) > 1:
            found = self.by_name.get((folders[-1], name), [])
        else:
            found = self.by_name.get((composed(label).lower(), name), anywhere)
        exact = "/" + composed(cell).replace("\\", "/").removeprefix("./")
        return [file for file in found if composed(Path(file).as_posix()).endswith(exact)] or found


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[\\/]", composed(path).lower()) if part not in ("", ".", "..")]


def _records(table: Path, finder: _Finder, labels: dict[str, str]) -> Iterator[Record]:
    if (rows := _rows(table)) is None:
        raise UserError(
            f"{table} needs a header with a file column ({', '.join(COLUMNS['file'][:5])}) "
            f"and a class column ({', '.join(COLUMNS['label'][:4])})."
        )
    for line, row in rows:
        where, found = f"{table}, line {line}", finder(row["file"], row["label"])
        if len(found) != 1:
            problem = f"matches {len(found)} images; give its folder too" if found else "is not among the images"
            raise UserError(f"{where}: '{row['file']}' {problem}. They are looked for under the table's folder.")
        if not row["label"]:
            raise UserError(f"{where}: '{row['file']}' has no label. Fill it in or delete the row.")
        if row["split"] and not split_called(row["split"]):
            raise UserError(f"{where}: the split '{row['split']}' is not train, val or test.")
        if found[0] in labels:
            if composed(labels[found[0]]) != composed(row["label"]):
                raise UserError(f"{where}: '{row['file']}' is labelled both '{labels[found[0]]}' and '{row['label']}'.")
            continue
        labels[found[0]] = row["label"]
        yield Record(found[0], row["label"], split_called(row["split"] or table.stem))


def _tables_in(folder: Path) -> list[Path]:
    """The tables that label a folder's images. One that is named after a split must be such a table."""
    places = [place for place in (folder, folder / "split", folder / "splits") if place.is_dir()]
    tables = [Path(file) for place in places for file in list_files(place, TABLE_SUFFIXES, depth=0)]
    if by_split := [table for table in tables if split_called(table.stem)]:
        return by_split
    # What `predict` wrote beside the photos is no statement of their classes.
    tables = [table for table in tables if not table.read_bytes().startswith(b"path,label,probability")]
    usable = [table for table in tables if _rows(table) is not None]
    if len(usable) > 1:
        raise UserError(f"{folder} holds several tables of labels: {usable[0].name}, {usable[1].name}. Name one.")
    # With no class folders either, a table that cannot be read must not leave the images passing for unlabelled.
    return usable or (tables if sum(entry.is_dir() for entry in folder.iterdir()) < 2 else [])


def read_tables(path: Path) -> Source | None:
    """`path` is one table, or a folder with tables in it or in its `split` subfolder."""
    if path.is_dir():
        root, tables = path, _tables_in(path)
    else:
        root, tables = path.parent, [path] * (path.suffix.lower() in TABLE_SUFFIXES)
    if not tables:
        return None
    files = list_files(root, SUFFIXES)

    def records() -> Iterator[Record]:
        finder, labels = _Finder(files), dict[str, str]()
        for table in tables:
            yield from _records(table, finder, labels)

    return Source(
        f"the table {', '.join(table.name for table in tables)} and its images", [*map(str, tables), *files], records
    )
