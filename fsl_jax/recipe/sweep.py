"""A study: one run for each row and repeat of a config's `sweep`, compared on the same test episodes."""

import re
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from fsl_jax.console import note
from fsl_jax.errors import UserError
from fsl_jax.fewshot.evidence import EVIDENCE_FILE
from fsl_jax.fewshot.intervals import difference, over_runs
from fsl_jax.fewshot.record import RESULTS_FORMAT_VERSION
from fsl_jax.files import folder_path, read_arrays, write_json
from fsl_jax.outputs import OutputKind
from fsl_jax.recipe.loading import changed
from fsl_jax.recipe.run import run

STUDY = OutputKind("a study's table", lambda path: b'"last_run": {' in path.read_bytes())


def variants(config: ConfigDict, changes: dict[str, Any]) -> dict[str, list[ConfigDict]]:
    """Each row's configs. The command line's `changes` come last, so they hold for every row."""
    sweep = changed(config, changes).sweep
    return {
        label: [changed(changed(config, row | repeat), changes) for repeat in sweep.repeats]
        for label, row in sweep.rows
    }


def run_sweep(rows: dict[str, list[ConfigDict]], workdir: epath.PathLike, *, may_extend: bool = True) -> dict[str, Any]:
    """Finished runs are read back and unfinished ones resumed. Returns the contents of `study.json`."""
    folder = folder_path(workdir)
    STUDY.require_free(folder / "study.json")
    names = {label: re.sub(r"\W+", "-", label.lower()).strip("-") for label in rows}
    if len(set(names.values())) < len(names):
        raise UserError("Two rows of the sweep differ only in punctuation or case. Give them distinct labels.")
    table: list[dict[str, Any]] = []
    baseline = None
    for label, configs in rows.items():
        results, accuracies = [], []
        for number, config in enumerate(configs):
            note(f"\n{label}, run {number + 1} of {len(configs)}")
            run_folder = folder / f"{names[label]}-{number}"
            results.append(run(config, run_folder, may_extend=may_extend))
            accuracies.append(read_arrays(run_folder / EVIDENCE_FILE)["accuracies"])
        episodes = np.stack(accuracies, 1)  # (scores, repeats, episodes)
        tested_on = [(result["data_fingerprint"], result["protocol"] | {"distortion": None}) for result in results]
        baseline = baseline or (episodes, tested_on)
        table.append(_row(label, results, episodes, baseline[0] if table and tested_on == baseline[1] else None))
    study = {"format_version": RESULTS_FORMAT_VERSION, "rows": table, "last_run": results[-1]}
    if jax.process_index() == 0:
        write_json(folder / "study.json", study)
    return study


def _row(
    label: str, results: list[dict[str, Any]], episodes: np.ndarray, baseline: np.ndarray | None
) -> dict[str, Any]:
    few_shot = []
    for index, entry in enumerate(results[0]["few_shot"]):
        accuracy, interval = over_runs(episodes[index])
        few_shot.append(entry | {"accuracy": accuracy, "ci95": interval, "runs": episodes[index].mean(1).tolist()})
        if baseline is not None:
            few_shot[-1]["gain"], few_shot[-1]["gain_ci95"] = difference(episodes[index], baseline[index])
    stages = [stage for result in results for stage in result["stages"]]
    return {
        "name": label,
        "few_shot": few_shot,
        "training_seconds": sum(stage.get("training_seconds", 0) for stage in stages) / len(results),
        # Of the first repeat: the probes on the frozen features of its first stage, and its last classifier.
        "probes": {
            name: value for stage in results[0]["stages"][::-1] for name, value in stage.get("probes", {}).items()
        },
    }
