"""A page of predicted images, grouped by class."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fsl_jax.data.decoding import Decoder
from fsl_jax.data.records import Record
from fsl_jax.outputs import OutputKind
from fsl_jax.report.html import render_page, template_of

MOST_TILES = 2000
SIDE = 112
CONTACT_SHEET = OutputKind("a contact sheet", lambda path: template_of(path) == "contact_sheet")


def write_contact_sheet(predictions: Iterable[tuple[str, str, float]], output: str) -> None:
    """`predictions` holds (path, label, probability). Of too many, the least certain are shown: they need the look."""
    by_label = defaultdict(list)
    for path, label, probability in predictions:
        by_label[label].append((probability, path))
    most = max(1, MOST_TILES // max(1, len(by_label)))

    def tiles(found: list[tuple[float, str]]) -> list[tuple[float, Path, np.ndarray]]:
        shown = reversed(sorted(found, key=lambda pair: pair[0])[:most])
        return [(probability, Path(str(path)), Decoder(SIDE).square(Record(path))[0]) for probability, path in shown]

    groups = ((label, len(found), tiles(found)) for label, found in sorted(by_label.items()))
    CONTACT_SHEET.write(output, render_page("contact_sheet", title="Predictions", groups=groups))
