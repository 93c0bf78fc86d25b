"""A classifier's examples, from any form of data that can be prepared. Every split counts, and nothing is stored."""

import dataclasses
import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from fsl_jax.console import note
from fsl_jax.data.dataset import name_and_path, open_source
from fsl_jax.data.numbering import settled_names
from fsl_jax.data.records import Record, Source, composed, reading_line
from fsl_jax.errors import UserError

GLYPH_SIDE = 84


@dataclasses.dataclass(frozen=True)
class LabelledImages:
    name: str
    source: Source
    files: list[str]  # All that is read.
    found_labels: list[str]

    @classmethod
    def open(
        cls, data: str | os.PathLike, *, boxes: bool = False, numbering: str = "auto", labels: str = "auto"
    ) -> "LabelledImages":
        """`data` is a path, or else a dataset's name. Its tables are checked here, before any image is read."""
        data = os.fspath(data)
        name, path = ("folder", data) if Path(data).expanduser().exists() else name_and_path(data)
        source = open_source(name, path, side=GLYPH_SIDE, boxes=boxes, labels=labels)
        if source.empty_folders:
            raise UserError(f"The class folder {source.empty_folders[0]} holds no images. Add some, or remove it.")
        found = [composed(record.label) for record in source.records()]
        if not found:
            raise UserError(f"No image was found in {source.form}.")
        if not any(found) and not source.wrappers:
            raise UserError(
                f"The images of {data} are in no class's subfolder, and no table labels them. "
                "Put each example in a subfolder named for its class."
            )
        names = settled_names(set(found), numbering)
        return cls(data, source, [data, *source.files], [names.get(label, label) for label in found])

    def labels(self, known_classes: Collection[object] = ()) -> list[str]:
        """One for each record. A lone folder may be one class, as when it is added to `known_classes`."""
        known, wrappers = {composed(str(label)) for label in known_classes}, self.source.wrappers
        lone_classes = [name for name in map(composed, wrappers) if name in known]
        if not any(self.found_labels):
            lone_classes.append(composed(wrappers[-1]))
        elif known and wrappers and not lone_classes and known.isdisjoint(self.found_labels):
            self._require_no_doubt()
        labels = lone_classes[:1] * len(self.found_labels) or self.found_labels
        note(reading_line(f"{self.source.form} in {self.name}", Counter(labels), self.source.left_out))
        return labels

    def records(self) -> Iterator[Record]:
        return self.source.records()

    def _require_no_doubt(self) -> None:
        inner = Path(self.name, *self.source.wrappers)
        if inner.expanduser().is_dir():
            raise UserError(
                f"{inner} may be one new class, or hold the classes. For one class, put its images directly in it. "
                "If its subfolders are the classes, name it in place of the folder above."
            )
