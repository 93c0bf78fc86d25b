"""The report on one run, or on several side by side, made from their files alone."""

import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from fsl_jax.fewshot.evidence import EVIDENCE_FILE, PICTURES_FILE
from fsl_jax.files import read_arrays, read_json, read_json_lines
from fsl_jax.outputs import OutputKind
from fsl_jax.report import plots
from fsl_jax.report.comparison import Comparison, Tested
from fsl_jax.report.finished_runs import FinishedRun, finished_run
from fsl_jax.report.html import render_page, template_of
from fsl_jax.report.tables import accuracy_table, provenance, stage_rows

REPORT = OutputKind("a report", lambda path: template_of(path) == "run")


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


def _tested(name: str, run: FinishedRun, evidence: dict[str, np.ndarray]) -> Tested:
    data = run.results["data"]
    # A fingerprint would tell apart the sizes that the same images were stored at.
    episodes = evidence["classes"].tolist(), data["splits"], data["split_by"], run.results["evaluated_on"]
    arrays = evidence["accuracies"], evidence.get("influences")
    return Tested(name, data["name"], run.results, *arrays, episodes, run.recipe)


def _section(name: str, folder: epath.Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    pictures = {stage: folder / "stages" / stage / PICTURES_FILE for stage in config["stages"]}
    section = {
        "name": name,
        "config": json.dumps(config, indent=2, ensure_ascii=False),
        "pictures": {stage: read_arrays(path) for stage, path in pictures.items() if path.exists()},
        "notes": ["This run has not finished."],
    }
    if run := finished_run(folder):
        results = run.results
        section |= {"results": results, "notes": [*provenance(results), f"Hardware: {results['hardware']}."]}
        if results["few_shot"]:
            section["table"] = accuracy_table(stage_rows(results))
            evidence = read_arrays(folder / EVIDENCE_FILE)
            section["test"] = _test_details(evidence, results["few_shot"][-1])
            section["tested"] = _tested(name, run, evidence)
    return section


def report_page(folders: Sequence[epath.Path]) -> bytes:
    distinct = len({folder.name for folder in folders}) == len(folders)
    runs = {folder.name if distinct else os.fspath(folder): folder for folder in folders}
    sections = [_section(name, folder) for name, folder in runs.items()]
    tested = [section["tested"] for section in sections if "tested" in section]
    return render_page(
        "run",
        title=" · ".join(runs),
        comparison=len(tested) > 1 and Comparison(tested),
        curves=plots.curves({name: read_json_lines(folder / "metrics.jsonl") for name, folder in runs.items()}),
        runs=sections,
    )
