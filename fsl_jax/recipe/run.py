"""Running a recipe: its stages in turn, then the test."""

from functools import partial
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from fsl_jax.console import note
from fsl_jax.data.splits import Split
from fsl_jax.errors import UserError
from fsl_jax.fewshot.embedding import embed_split
from fsl_jax.fewshot.evidence import EVIDENCE_FILE, PICTURES_FILE, gather_evidence
from fsl_jax.fewshot.intervals import mean_and_interval
from fsl_jax.fewshot.probes import probe
from fsl_jax.fewshot.record import Subject, results_record
from fsl_jax.fewshot.scoring import Score
from fsl_jax.files import folder_path, read_json, read_json_lines, write_arrays, write_atomically, write_json
from fsl_jax.hosts import wait_for_all_hosts
from fsl_jax.models.encoder import Encoder, Model
from fsl_jax.models.encoder_file import ENCODER_FILE, read_model, save_model
from fsl_jax.models.storage import open_model, weights_fingerprint
from fsl_jax.ops import devices_are_cores
from fsl_jax.recipe.experiment import Experiment
from fsl_jax.recipe.run_folder import claimed
from fsl_jax.recipe.run_record import midway_warnings, new_record, read_record
from fsl_jax.recipe.selection import Selector
from fsl_jax.recipe.stages import Stage, train_stage
from fsl_jax.report.run_page import report_page
from fsl_jax.sharding import gathered
from fsl_jax.tasks import Task
from fsl_jax.training.checkpoints import saved_steps
from fsl_jax.training.loop import restored


def run(config: ConfigDict, workdir: epath.PathLike, *, may_extend: bool = True) -> dict[str, Any]:
    """Train and test, continuing whatever `workdir` already holds. Returns the contents of its `results.json`.

    With `may_extend`, a run of fewer steps that is there is trained further.
    """
    folder = folder_path(workdir)
    trained_on = (read_record(folder) or {}).get("data_fingerprint")
    experiment = Experiment(config, 1 if devices_are_cores() else jax.device_count(), trained_on)
    note(experiment.dataset.summary())
    started_from = weights_fingerprint(experiment.start.encoder) if config.init_from else ""
    wanted = new_record(config, experiment.dataset.fingerprint, started_from)
    with claimed(folder, wanted, may_extend=may_extend) as record:
        finished = (folder / "results.json").exists()
        if finished:
            note(f"The run in {folder} is already finished.")
        else:
            note(f"Running in {folder} on {jax.device_count()} × {jax.devices()[0].device_kind}")
            _train_and_test(experiment, folder, midway_warnings(record))
        if jax.process_index() == 0 and not (finished and (folder / "report.html").exists()):
            write_atomically(folder / "report.html", report_page([folder]))
        wait_for_all_hosts("finished")
        return read_json(folder / "results.json")


def _train_and_test(experiment: Experiment, folder: epath.Path, warnings: list[str]) -> None:
    models, summaries, offset = [experiment.start], [{"name": "start"}], 0
    for stage in experiment.stages:
        summaries.append(_finish_stage(experiment, stage, models[-1], folder, offset))
        models.append(open_model(folder / "stages" / stage.name, precision=experiment.config.precision))
        offset += stage.plan.steps
    _test(experiment, models, summaries, folder, warnings)


def _finish_stage(experiment: Experiment, stage: Stage, start: Model, run: epath.Path, offset: int) -> dict[str, Any]:
    folder = run / "stages" / stage.name
    path = folder / "summary.json"
    if path.exists() and read_json(path)["steps"] == stage.plan.steps:
        if experiment.probe and "probes" not in read_json(path):
            _probe_finished_stage(experiment, stage, start.encoder, folder)
        return read_json(path)

    split = experiment.train[stage.name]
    provenance = start.encoder.provenance.after_training(experiment.dataset.name, split.classes)
    task = stage.task(start.encoder.replace(provenance=provenance), len(split.classes))
    selector = Selector(stage, experiment.val_protocol, experiment.val, folder, start.head)
    placement = experiment.config.data.placement
    task = train_stage(stage, task, split, selector, run=run, offset=offset, placement=placement)

    summary = {"name": stage.name, "task": stage.config.task, "steps": stage.plan.steps}
    pictures = stage.pictures(task, split)
    if experiment.probe:
        summary["probes"] = _probes(task, experiment.probe)
    if jax.process_index() == 0:
        lines = [
            line for line in read_json_lines(run / "metrics.jsonl") if line["stage"] == stage.name and "loss" in line
        ]
        summary |= {
            "kept_step": read_model(folder / ENCODER_FILE).notes["step"],
            "training_seconds": round(sum(line["seconds"] for line in lines), 1),
            "images_per_second": float(np.median([line["images_per_second"] for line in lines])),
            "skipped_steps": lines[-1]["skipped"],
            "warning": lines[-1].get("warning"),
        }
        write_arrays(folder / PICTURES_FILE, pictures)
        write_json(path, summary)
    wait_for_all_hosts(stage.name)
    return read_json(path)


def _probes(task: Task, images: tuple[Split, Split]) -> dict[str, dict[str, float]]:
    product = gathered(task).product()
    return probe(product.encoder, *images, product.classifier)


def _probe_finished_stage(experiment: Experiment, stage: Stage, encoder: Encoder, folder: epath.Path) -> None:
    """From its last checkpoint, which gives the figures that the probes would have given as the stage ended."""
    assert experiment.probe
    if stage.plan.steps not in saved_steps(folder):
        raise UserError(f"The probes need the last checkpoint of {folder}, which is gone. Set probe.enabled=False.")
    task = stage.task(encoder, len(experiment.train[stage.name].classes))
    probes = _probes(restored(task, stage.optimizer, stage.plan.steps, stage.mesh(task), folder), experiment.probe)
    if jax.process_index() == 0:
        write_json(folder / "summary.json", read_json(folder / "summary.json") | {"probes": probes})
    wait_for_all_hosts(f"{stage.name} probed")


def _test(
    experiment: Experiment,
    models: list[Model],
    summaries: list[dict[str, Any]],
    folder: epath.Path,
    warnings: list[str],
) -> None:
    """Score the last model, and on request each one before it, on the same test episodes."""
    config, dataset, split, final = experiment.config, experiment.dataset, experiment.test, models[-1]
    tested: list[list[Score]] = []
    for model, summary in zip(models, summaries, strict=True):
        if split and (config.eval.every_stage or model is final):
            note(f"Testing {summary['name']} on {len(split.classes)} classes")
            # The last model's head throughout, so that a difference between stages is one of features.
            embed = partial(embed_split, model.encoder)
            scores, features = experiment.test_protocol.run(embed, split, final.head, dataset.splits["train"])
            summary["few_shot"] = _with_gains(scores, tested[-1] if tested else [])
            tested.append(scores)
    scores = tested[-1] if tested else []

    subject, tested_on = Subject.of(final.encoder, config.seed), split or dataset.splits["test"]
    results = results_record(subject, dataset, tested_on, experiment.test_protocol, scores, is_own_data=True)
    results["warnings"] += warnings
    results["warnings"] += [f"{stage['name']}: {stage['warning']}" for stage in summaries if stage.get("warning")]
    results |= {"seed": config.seed, "init_from": config.init_from, "stages": summaries}
    if len(tested) > 2:
        results["over_start"] = _with_gains(scores, tested[0])
    evidence = gather_evidence(final.encoder, split, features, scores) if split else {"accuracies": np.empty((0, 0))}
    if jax.process_index() == 0:
        write_arrays(folder / EVIDENCE_FILE, evidence)
        save_model(final, folder / ENCODER_FILE, {})
        write_json(folder / "results.json", results)  # Last, because it marks the run as finished.


def _with_gains(scores: list[Score], earlier: list[Score]) -> list[dict[str, Any]]:
    entries = [score.summary() for score in scores]
    for entry, now, before in zip(entries, scores, earlier, strict=False):
        entry["gain"], entry["gain_ci95"] = mean_and_interval(now.accuracies - before.accuracies)
    return entries
