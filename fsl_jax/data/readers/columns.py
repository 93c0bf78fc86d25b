"""One table of labels, as CSV or JSON lines: where its header is, and which columns hold the files and the classes."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from fsl_jax.data.readers.archives import require_not_web_page
from fsl_jax.data.readers.encodings import table_text
from fsl_jax.errors import UserError, blaming, how_to_set, suggestion

# Header names, in order of preference, without case, spaces or punctuation.
FILE_NAMES = ("filename", "imagename", "filepath", "imagepath", "path", "file", "image", "img", "imageid")
LABEL_NAMES = ("label", "classname", "class", "category", "labels")
SPLIT_NAMES = ("split", "set", "subset")
# These say something else of an image than its class.
OTHER_NAMES = ("", "text", "caption", "prompt", "width", "height", "index", "unnamed0", *SPLIT_NAMES)
# A header may lie this far below a title.
MOST_TITLE_LINES = 20
ONES, ZEROS = ("1", "1.0", "true"), ("0", "0.0", "false")

type Row = tuple[int, list[str]]  # With its line's number.


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[Row]
    file_column: int

    def column(self, *names: str) -> int | None:
        plain = list(map(_plain, self.header))
        return next((plain.index(name) for name in names if name in plain), None)

    def cells(self, column: int | None) -> list[str]:
        return [row[column] if column is not None and column < len(row) else "" for _, row in self.rows]

    @property
    def splits(self) -> list[str]:
        return self.cells(self.column(*SPLIT_NAMES))

    def stated_labels(self, wanted: str) -> list[str | None] | None:
        """From the `wanted` column, from one with a usual name, or from a column of ones and zeros for each class."""
        if wanted and self.column(_plain(wanted)) is None:
            raise UserError(f"{self.path} has no column '{wanted}'. {suggestion(wanted, self.header)}")
        others = self.other_columns()
        is_binary = len(others) > 1 and all({*map(str.lower, self.cells(c))} <= {*ONES, *ZEROS} for c in others)
        column = self.column(*[_plain(wanted)] if wanted else LABEL_NAMES)
        # In Roboflow's table, a column called "label" is a class like the others.
        if column is not None and (wanted or not (is_binary and self.path.name == "_classes.csv")):
            return list(self.cells(column))
        return [self._marked_class(row, others) for row in self.rows] if is_binary else None

    def other_columns(self) -> list[int]:
        return [c for c, name in enumerate(self.header) if c != self.file_column and _plain(name) not in OTHER_NAMES]

    def repeating_columns(self) -> list[int]:
        """Those whose values could be classes."""
        return [c for c in self.other_columns() if 2 <= len(set(self.cells(c))) <= len(self.rows) / 2]

    def doubt(self, columns: list[int]) -> str:
        names = [self.header[column] for column in columns]
        return f"If the classes are in one of its columns ({', '.join(names)}), add {how_to_set('labels', names[0])}."

    def _marked_class(self, row: Row, columns: list[int]) -> str | None:
        """None for an image that is marked as having no class."""
        names = [self.header[column] for column in columns if row[1][column].lower() in ONES]
        if len(names) > 1:
            raise UserError(
                f"{self.path}, line {row[0]}: the image is in both '{names[0]}' and '{names[1]}'. Keep one."
            )
        return names[0] if names and names[0].lower() != "unlabeled" else None


def _delimited(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    stripped = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return (row for row in stripped if any(row[1]))


def _json_lines(text: str) -> list[Row]:
    objects = [(number, json.loads(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    keys = list(dict.fromkeys(key for _, entry in objects for key in entry))

    def cell(value: object) -> str:
        return "" if value is None else str(value[0] if isinstance(value, list) and len(value) == 1 else value)

    return [(0, keys), *((number, [cell(entry.get(key)) for key in keys]) for number, entry in objects)]


def read_table(path: Path, is_image: Callable[[str], object]) -> Table | None:
    """None if no column lists images under a header."""
    require_not_web_page(path)
    with blaming(path, "a table"):
        if (text := table_text(path.read_bytes())) is None:
            raise UserError(f"{path} is in a legacy encoding, which would garble its names. Save it as UTF-8.")
        readings: list[Callable[[], Iterator[Row]]] = [partial(_delimited, text, mark) for mark in ",;\t|"]
        if path.suffix.lower() == ".jsonl":
            readings = [_json_lines(text).__iter__]
        starts = [(list(islice(reading(), MOST_TITLE_LINES + 2)), reading) for reading in readings]
        for find in (_header_by_names, lambda rows: _header_by_content(rows, is_image)):
            for start, reading in starts:
                if found := find(start):
                    (_, header), *rows = islice(reading(), found[0], None)
                    return Table(path, header, rows, found[1])
    return None


def _header_by_names(rows: list[Row]) -> tuple[int, int] | None:
    """The header's row, and the files' column."""
    for place, (_, cells) in enumerate(rows):
        names = list(map(_plain, cells))
        if (known := [name for name in FILE_NAMES if name in names]) and set(names) & set(LABEL_NAMES):
            return place, names.index(known[0])
    return None


def _header_by_content(rows: list[Row], is_image: Callable[[str], object]) -> tuple[int, int] | None:
    """The row above the first that names an image. Of several such columns, one may only count the rows."""
    for place, (_, cells) in enumerate(rows):
        if columns := [column for column, cell in enumerate(cells) if is_image(cell)]:
            header = rows[place - 1][1]
            if not place or len(header) < len(cells):
                return None
            below = [row + [""] * len(header) for _, row in rows[place:]]
            return place - 1, max(
                columns,
                key=lambda c: (
                    len({row[c] for row in below if is_image(row[c])}),
                    _plain(header[c]) not in OTHER_NAMES,
                ),
            )
    return None
