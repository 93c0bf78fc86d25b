"""Running a recipe: its stages in turn, then the test."""

from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from fsl_jax.console import note
from fsl_jax.data.splits import Split
from fsl_jax.errors import UserError
from fsl_jax.fewshot.episodes import Score, mean_and_interval
from fsl_jax.fewshot.evaluation import results_record
from fsl_jax.fewshot.evidence import EVIDENCE_FILE, PICTURES_FILE, gather_evidence
from fsl_jax.fewshot.probes import probe
from fsl_jax.files import folder_path, read_json, read_json_lines, write_arrays, write_atomically, write_json
from fsl_jax.models.encoder import Encoder
from fsl_jax.models.storage import ENCODER_FILE, load_encoder, read_encoder, save_encoder, weights_fingerprint
from fsl_jax.recipe.experiment import Experiment
from fsl_jax.recipe.run_folder import claimed, wait_for_all_hosts
from fsl_jax.recipe.run_record import midway_warnings, new_record, read_record
from fsl_jax.recipe.selection import Selector
from fsl_jax.recipe.stages import Stage, train_stage
from fsl_jax.report.run_page import report_page
from fsl_jax.sharding import devices_are_cores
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
    started_from = weights_fingerprint(experiment.encoder) if config.init_from else ""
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
    encoders, summaries, offset = [experiment.encoder], [{"name": "start"}], 0
    for stage in experiment.stages:
        summaries.append(_finish_stage(experiment, stage, encoders[-1], folder, offset))
        encoders.append(load_encoder(folder / "stages" / stage.name, precision=experiment.config.precision))
        offset += stage.plan.steps
    _test(experiment, encoders, summaries, folder, warnings)


def _finish_stage(
    experiment: Experiment, stage: Stage, encoder: Encoder, run: epath.Path, offset: int
) -> dict[str, Any]:
    folder = run / "stages" / stage.name
    path = folder / "summary.json"
    if path.exists() and read_json(path)["steps"] == stage.plan.steps:
        if experiment.probe and "probes" not in read_json(path):
            _probe_finished_stage(experiment, stage, encoder, folder)
        return read_json(path)

    split = experiment.train[stage.name]
    task = stage.task(encoder, len(split.classes))
    card = task.encoder.card
    task.encoder.card = card.replace(
        trained_on=tuple(dict.fromkeys([*card.trained_on, experiment.dataset.name])),
        trained_classes=sorted({*card.trained_classes, *split.classes} - {""}),
    )
    selector = Selector(stage, experiment.val_protocol, experiment.val, folder)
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
            "kept_step": read_encoder(folder / ENCODER_FILE)[2]["step"],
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
    return probe(task.encoder, *images, getattr(task, "classifier", None))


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
    encoders: list[Encoder],
    summaries: list[dict[str, Any]],
    folder: epath.Path,
    warnings: list[str],
) -> None:
    """Score the last encoder, and on request each one before it, on the same test episodes."""
    config, split, protocol = experiment.config, experiment.test, experiment.test_protocol
    tested: list[list[Score]] = []
    for encoder, summary in zip(encoders, summaries, strict=True):
        if split and (config.eval.every_stage or encoder is encoders[-1]):
            note(f"Testing {summary['name']} on {len(split.classes)} classes")
            # The last model's head throughout, so that a difference between stages is one of features.
            encoder.card = encoder.card.replace(head=encoders[-1].card.head)
            scores, features = protocol.run(encoder, split, experiment.dataset.splits["train"])
            summary["few_shot"] = _with_gains(scores, tested[-1] if tested else [])
            tested.append(scores)
    scores = tested[-1] if tested else []

    results = results_record(
        encoders[-1], experiment.dataset, split or experiment.dataset.splits["test"], protocol, scores
    )
    results["warnings"] += warnings + [
        f"{summary['name']}: {summary['warning']}" for summary in summaries if summary.get("warning")
    ]
    results |= {"seed": config.seed, "init_from": config.init_from, "stages": summaries}
    if len(tested) > 2:
        results["over_start"] = _with_gains(scores, tested[0])
    evidence = gather_evidence(encoders[-1], split, features, scores) if split else {"accuracies": np.empty((0, 0))}
    if jax.process_index() == 0:
        write_arrays(folder / EVIDENCE_FILE, evidence)
        save_encoder(encoders[-1], folder / ENCODER_FILE, {})
        write_json(folder / "results.json", results)  # Last, because it marks the run as finished.


def _with_gains(scores: list[Score], earlier: list[Score]) -> list[dict[str, Any]]:
    entries = [score.summary() for score in scores]
    for entry, now, before in zip(entries, scores, earlier, strict=False):
        entry["gain"], entry["gain_ci95"] = mean_and_interval(now.accuracies - before.accuracies)
    return entries
