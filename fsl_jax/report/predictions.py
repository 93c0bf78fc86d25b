"""Predictions and suggestions as text: a table that a spreadsheet can safely open, or JSON."""

import csv
import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from fsl_jax.fewshot.classifier import Answer, Classifier
from fsl_jax.outputs import OutputKind, first_bytes
from fsl_jax.spreadsheets import PREDICTIONS_HEADER, PREDICTIONS_START, SUGGESTIONS_HEADER, safe_path, safe_text

JSON_START = '[\n{"path": '

PREDICTIONS = OutputKind(
    "a table of predictions",
    lambda path: (
        (start := first_bytes(path, 64)).splitlines()[0] == PREDICTIONS_START
        or start.startswith((JSON_START.encode(), b"[\n]"))
    ),
)


def _is_unfilled(lines: list[str]) -> bool:
    header, *rows = csv.reader(lines)
    return tuple(header) == SUGGESTIONS_HEADER and not any(any(row[1:2]) for row in rows)


# Once it has labels it is the user's work.
SUGGESTIONS = OutputKind(
    "a table of suggestions without labels",
    lambda path: first_bytes(path, 4) == b"path" and _is_unfilled(path.read_text(errors="replace").splitlines()),
)


@contextmanager
def text_output(kind: OutputKind, path: str | None) -> Iterator[TextIO]:
    """Standard output, or what becomes the file once it is whole."""
    stream = io.StringIO()
    yield stream if path else sys.stdout
    if path:
        kind.write(path, stream.getvalue().encode(errors="surrogateescape"))


class TablePredictions:
    def __init__(self, stream: TextIO, classifier: Classifier, rows_each: int) -> None:
        self._writer, self._classifier, self._rows_each = csv.writer(stream, lineterminator="\n"), classifier, rows_each
        self._writer.writerow(PREDICTIONS_HEADER)

    def add(self, answer: Answer) -> None:
        for label, probability in self._classifier.ranked(answer, self._rows_each):
            self._writer.writerow([safe_path(str(answer.image)), safe_text(str(label)), f"{probability:.4f}"])

    def close(self) -> None:
        pass


class JsonPredictions:
    """A list, with a line for each image."""

    def __init__(self, stream: TextIO, classifier: Classifier) -> None:
        self._stream, self._classes, self._separator = stream, classifier.classes_.tolist(), "\n"
        stream.write("[")

    def add(self, answer: Answer) -> None:
        shares = [round(share, 6) for share in answer.probabilities.tolist()]
        entry = {"path": str(answer.image), "label": answer.label, "unknown": answer.is_unknown}
        entry |= {"probability": max(shares), "unusualness": round(answer.unusualness, 4)}
        entry["probabilities"] = dict(zip(self._classes, shares, strict=True))
        self._stream.write(self._separator + json.dumps(entry))
        self._separator = ",\n"

    def close(self) -> None:
        self._stream.write("\n]\n")
