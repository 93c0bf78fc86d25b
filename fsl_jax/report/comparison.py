"""Results side by side: runs that differ only in seed are pooled, and each row is paired with the first."""

import json
import os
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.fewshot.intervals import difference, over_classes, over_runs
from fsl_jax.fewshot.record import RESULTS_FORMAT_VERSION
from fsl_jax.outputs import OutputKind
from fsl_jax.report import table_formats
from fsl_jax.report.html import render_page
from fsl_jax.report.tables import Table, accuracy_table, caveats, provenance

TABLE = OutputKind("a table of results", table_formats.is_ours)
MEAN = "mean over the datasets"
EPISODE_KEYS = ("queries", "episodes", "images_per_class", "imbalance", "seed")

type Row = dict[str, Any]


class Tested(NamedTuple):
    """One model on one dataset. The arrays have a row for each entry of the record's `few_shot`."""

    name: str
    data: str
    record: dict[str, Any]
    accuracies: Any  # Each episode's.
    influences: Any  # Each class's. A run of an earlier version has None.
    images: Any  # Equal where the episodes were drawn from the same images.
    recipe: str | None = None  # Equal for runs that differ only in their seed.

    def has_episodes_of(self, other: "Tested") -> bool:
        mine, theirs = ([tested.record["protocol"][key] for key in EPISODE_KEYS] for tested in (self, other))
        sizes, prints = ({one.record["data"][key] for one in (self, other)} for key in ("stored_size", "fingerprint"))
        return (self.data, self.images, mine) == (other.data, other.images, theirs) and len(prints) <= len(sizes)

    def is_repeat_of(self, other: "Tested") -> bool:
        is_alike = self.recipe == other.recipe and self.record["protocol"] == other.record["protocol"]
        is_reseeded = self.record.get("run_seed") != other.record.get("run_seed")
        return bool(self.recipe) and is_alike and is_reseeded and self.has_episodes_of(other)


class _Cell(NamedTuple):
    runs: list[Tested]
    place: int

    @property
    def accuracies(self) -> np.ndarray:
        return np.array([run.accuracies[self.place] for run in self.runs], float)

    @property
    def influences(self) -> np.ndarray | None:
        is_known = all(run.influences is not None for run in self.runs)
        return np.mean([run.influences[self.place] for run in self.runs], 0) if is_known else None


def _pooled(tested: Sequence[Tested]) -> list[list[Tested]]:
    groups: list[list[Tested]] = []
    for one in tested:
        if group := next((group for group in groups if all(map(one.is_repeat_of, group))), None):
            group.append(one)
        else:
            groups.append([one])
    return groups


def _row(cell: _Cell, baseline: _Cell) -> Row:
    first, count = cell.runs[0], len(cell.runs)
    row: Row = {"data": first.data, "model": " + ".join(run.name for run in cell.runs), "runs": count}
    row |= first.record["few_shot"][cell.place]
    if count > 1:
        row["accuracy"], row["ci95"] = over_runs(cell.accuracies)
        widths = [run.record["few_shot"][cell.place].get("new_data_ci95", np.nan) for run in cell.runs]
        row["new_data_ci95"] = (
            None if np.isnan(widths).any() else round(float(np.hypot(np.mean(widths), row["ci95"])), 3)
        )
    if cell is not baseline and first.has_episodes_of(baseline.runs[0]):
        row["gain"], row["gain_ci95"] = difference(cell.accuracies, baseline.accuracies)
        if cell.influences is not None and baseline.influences is not None:
            width = np.hypot(over_classes(cell.influences - baseline.influences), row["gain_ci95"])
            row["gain_new_data_ci95"] = round(float(width), 3)
    return row | {"pretrained_on": first.record["pretrained_on"]}


def _means(rows: list[Row]) -> list[Row]:
    """Of each model and head that was scored on every dataset. The datasets' errors are independent."""
    datasets, groups, means = {row["data"] for row in rows}, dict[tuple, list[Row]](), []
    for row in rows:
        groups.setdefault((row["model"], row["head"], row["shot"]), []).append(row)
    for group in (group for group in groups.values() if len(group) == len(datasets) > 1):
        mean = {key: group[0][key] for key in ("model", "runs", "head", "transductive", "shot", "pretrained_on")}
        mean |= {"data": MEAN, "way": group[0]["way"] if len({row["way"] for row in group}) == 1 else "all"}
        for key in ("accuracy", "ci95", "new_data_ci95", "gain", "gain_ci95", "gain_new_data_ci95"):
            if None not in (values := [row.get(key) for row in group]):
                total = np.linalg.norm(values) if key.endswith("ci95") else np.sum(values)  # type: ignore[arg-type]
                mean[key] = round(float(total) / len(values), 3)
        means.append(mean)
    return means


class Comparison:
    """`rows` has a dictionary for each dataset, model, head and shot, and `records` each model's whole record."""

    def __init__(self, tested: Sequence[Tested]) -> None:
        self._tested, self.records = tested, [one.record for one in tested]
        self.rows: list[Row] = []
        baselines: dict[tuple, _Cell] = {}
        for runs in _pooled(tested):
            for place, entry in enumerate(runs[0].record["few_shot"]):
                cell = _Cell(runs, place)
                self.rows.append(_row(cell, baselines.setdefault((runs[0].data, entry["way"], entry["shot"]), cell)))
        self.rows += _means(self.rows)

    def tables(self) -> dict[str, Table]:
        """One for each dataset."""
        return {
            data: accuracy_table(
                [{"name": row["model"], "few_shot": [row]} for row in self.rows if row["data"] == data], True
            )
            for data in dict.fromkeys(row["data"] for row in self.rows)
        }

    def notes(self, with_provenance: bool = True) -> list[str]:
        lines = ["In square brackets: the 95% interval for new classes and images of the same kind."]
        if any("gain" in row for row in self.rows):
            lines.append("In round brackets: the change from the first row, paired on the same episodes.")
        if any(row["runs"] > 1 for row in self.rows):
            lines.append("Runs that differ only in their seed are pooled, and their intervals are over those runs.")
        for data in dict.fromkeys(one.data for one in self._tested):
            on_data = [one for one in self._tested if one.data == data]
            if not all(first.has_episodes_of(second) for first, second in combinations(on_data, 2)):
                lines.append(f"On {data}, a row without a change was not tested on the first row's episodes.")
        if not with_provenance:
            return lines + caveats(self.records)
        is_one = len({one.name for one in self._tested}) == 1
        described = (provenance(one.record, "" if is_one else one.name) for one in self._tested)
        return lines + list(dict.fromkeys(line for part in described for line in part))

    def render(self, form: str = "text") -> str:
        """As text, json, csv, markdown, latex or html. One model on one dataset gives JSON as its own record."""
        match form:
            case "json":
                records = [{"name": one.name} | one.record for one in self._tested]
                whole = self.records[0] if len(records) == 1 else {"records": records}
                return (
                    json.dumps({"format_version": RESULTS_FORMAT_VERSION, "rows": self.rows} | whole, indent=2) + "\n"
                )
            case "csv":
                return table_formats.as_csv(self.rows)
            case "html":
                return render_page("run", title="Comparison", comparison=self, runs=[]).decode()
        return table_formats.as_document(form, self.tables(), self.notes())

    def save(self, path: str | os.PathLike) -> None:
        """In the form that the file's suffix names."""
        TABLE.write(path, self.render(table_formats.format_of(path)).encode(errors="surrogateescape"))

    def __repr__(self) -> str:
        return self.render()

    def _repr_markdown_(self) -> str:
        return self.render("markdown")
