"""The report on one run, or on several side by side, made from their files alone."""

import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from fsl_jax.errors import UserError, require_format
from fsl_jax.fewshot.evaluation import RESULTS_FORMAT_VERSION
from fsl_jax.fewshot.evidence import EVIDENCE_FILE, PICTURES_FILE
from fsl_jax.files import read_arrays, read_json, read_json_lines
from fsl_jax.models.encoder_file import ENCODER_FILE
from fsl_jax.outputs import OutputKind
from fsl_jax.report import plots
from fsl_jax.report.html import render_page, template_of
from fsl_jax.report.tables import accuracy_table, caveats, provenance, stage_rows

REPORT = OutputKind("a report", lambda path: template_of(path) == "run")


def runs_in(path: epath.Path) -> list[epath.Path]:
    """The run at `path`, or the runs of the study there."""
    candidates = [path] if (path / "config.json").exists() else sorted(path.glob("*"))
    runs = [run for run in candidates if (run / "config.json").exists() and "stages" in read_json(run / "config.json")]
    if not runs:
        raise UserError(f"{path} is not a run's folder. Name the --workdir of a `train` command.")
    return runs


def files_of(run: epath.Path) -> list[epath.Path]:
    """What a run has written or will write, apart from its checkpoints and its own report."""
    stages = [run / "stages" / name for name in read_json(run / "config.json")["stages"]]
    return [
        *(run / name for name in ("config.json", "metrics.jsonl", "results.json", EVIDENCE_FILE, ENCODER_FILE)),
        *(stage / name for stage in stages for name in ("summary.json", "health.json", PICTURES_FILE, ENCODER_FILE)),
    ]


def _test_details(evidence: dict[str, np.ndarray], scored: dict[str, Any]) -> dict[str, Any]:
    classes, counts = evidence["classes"].tolist(), evidence["confusion"]
    recalls = 100 * counts.diagonal() / np.maximum(counts.sum(1), 1)
    errors = counts * ~np.eye(len(classes), dtype=bool)
    mistakes = zip(*(evidence[f"mistake_{part}"] for part in ("images", "labels", "guesses", "rates")), strict=True)
    return {
        "scored": scored,
        "classes": [
            (classes[label], recalls[label], classes[errors[label].argmax()] if errors[label].any() else "")
            for label in np.argsort(recalls)
            if counts[label].any()
        ],
        "confusion": plots.confusion(counts, classes),
        "embedding": plots.embedding(evidence["plotted_features"], evidence["plotted_labels"], classes),
        "mistakes": [(image, classes[label], classes[guess], rate) for image, label, guess, rate in mistakes],
        "correspondence": {
            "Support": evidence["correspondence_supports"],
            "Query of its class": evidence["correspondence_queries"],
            "Where they match": list(
                map(plots.overlay, evidence["correspondence_queries"], evidence["correspondence"])
            ),
        },
    }


def _section(name: str, folder: epath.Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    pictures = {stage: folder / "stages" / stage / PICTURES_FILE for stage in config["stages"]}
    section = {
        "name": name,
        "config": json.dumps(config, indent=2, ensure_ascii=False),
        "pictures": {stage: read_arrays(path) for stage, path in pictures.items() if path.exists()},
        "notes": ["This run has not finished."],
    }
    if (folder / "results.json").exists():
        results = read_json(folder / "results.json")
        require_format(results["format_version"], RESULTS_FORMAT_VERSION, folder)
        section |= {"results": results, "notes": [*provenance(results), f"Hardware: {results['hardware']}."]}
        if results["few_shot"]:
            section["table"] = accuracy_table(stage_rows(results))
            section["test"] = _test_details(read_arrays(folder / EVIDENCE_FILE), results["few_shot"][-1])
    return section


def report_page(folders: Sequence[epath.Path]) -> bytes:
    distinct = len({folder.name for folder in folders}) == len(folders)
    runs = {folder.name if distinct else os.fspath(folder): folder for folder in folders}
    sections = [_section(name, folder) for name, folder in runs.items()]
    tested = {section["name"]: section["results"] for section in sections if "table" in section}
    return render_page(
        "run",
        title=" · ".join(runs),
        comparison=len(tested) > 1 and accuracy_table([{"name": name, **results} for name, results in tested.items()]),
        caveats=caveats(list(tested.values())),
        curves=plots.curves({name: read_json_lines(folder / "metrics.jsonl") for name, folder in runs.items()}),
        runs=sections,
    )
