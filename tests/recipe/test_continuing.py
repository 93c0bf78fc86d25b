"""A run's folder under a changed command: nothing old may pass for new."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from etils import epath

from fsl_jax.cli import execute
from fsl_jax.errors import Interrupted
from fsl_jax.models.encoder_file import read_model, save_model
from fsl_jax.models.storage import open_model
from fsl_jax.recipe import load_config
from fsl_jax.recipe.loading import changed
from fsl_jax.recipe.run_folder import default_workdir
from fsl_jax.training.checkpoints import saved_steps
from fsl_jax.training.health import Watch
from tests.support import flags, metrics_of, results_of, tiny

CONFIG = """
from fsl_jax.recipe import recipe, stage
def get_config():
    shared = dict(batch_size=8, log_every=1, checkpoint_every=1, portion=(0.0, 0.8), keep="last")
    shared["optimizer"] = dict(name="sgd", learning_rate=0.01)
    config = recipe(first=stage("supervised", steps=2, **shared), train=stage("supervised", steps=4, **shared))
    config.eval.every_stage = False
    return config
"""


@pytest.fixture(scope="module")
def train(folders, tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "small.py"
    config.write_text(CONFIG)

    def train(run=None, **changes):
        return "train", f"--config={config}", *[f"--workdir={run}"] * bool(run), *tiny(folders, **changes)

    return train


@pytest.fixture(scope="module")
def finished(train, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "finished"
    assert execute(train(run)) == 0
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_a_starting_model_is_known_by_its_content(train, run, cli, tmp_path):
    cli(*train(tmp_path / "next", init_from=run, stages="first"))
    moved = run.rename(tmp_path / "moved")
    command = train(tmp_path / "next", init_from=moved, stages="first")
    cli(*command)
    save_model(open_model(moved / "stages/first"), moved / "encoder.safetensors", {})
    assert f"did not start from the weights that {moved} holds now" in cli(*command, status=1)

    # Format version 2 has no fingerprint, and gains one without a new test.
    path = tmp_path / "next/config.json"
    stored = json.loads(path.read_text())
    path.write_text(json.dumps({k: v for k, v in stored.items() if k != "init_fingerprint"} | {"format_version": 2}))
    cli(*command)
    assert json.loads(path.read_text())["init_fingerprint"] and not (tmp_path / "next/results-2.json").exists()


def test_raised_steps_put_the_old_model_aside_and_show_in_the_results(train, run, finished, folders, cli, monkeypatch):
    def stop(*_, **__):
        raise Interrupted

    (run / "results-2.json").write_text("an earlier one")
    with monkeypatch.context() as patch:
        patch.setattr("fsl_jax.recipe.run.train_stage", stop)
        cli(*train(run, train__steps=6), status=75)
    assert "has not finished" in cli("evaluate", "--model", run, "--data", folders, status=1)
    assert (run / "encoder-3.safetensors").read_bytes() == (finished / "encoder.safetensors").read_bytes()
    assert (run / "results-2.json").read_text() == "an earlier one" and not (run / "report.html").exists()
    assert "train.steps went from 4 to 6 at step 4" in cli(*train(run, train__steps=6))


def test_a_trial_and_its_recipe_never_share_a_default_folder(train, finished, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trial, full = (Path(cli(*train(**changes)).split()[-1]) for changes in ({"train__steps": 1}, {}))
    assert trial != full and results_of(full)["few_shot"] == results_of(finished)["few_shot"]
    assert [line.get("loss") for line in metrics_of(full)] == [line.get("loss") for line in metrics_of(finished)]

    # Format version 2 left the trial in the recipe's folder.
    shutil.rmtree(full), trial.rename(full)
    assert f"add --workdir={tmp_path / full}" in cli(*train(), status=1)
    assert cli(*train(train__steps=1)).split()[-1] == str(full)


def test_only_settings_that_make_another_experiment_change_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = load_config("study_towers")
    for changes, same in (({"episodes.log_every": "7"}, True), ({"episodes.steps": "7"}, False)):
        assert (str(default_workdir("name", shipped, changed(shipped, changes))) == "runs/name") == same


def test_probes_turned_on_later_equal_those_of_a_run_that_had_them(train, run, finished, cli, tmp_path):
    def probes(folder):
        return [stage.get("probes") for stage in results_of(folder)["stages"][1:]]

    cli(*train(tmp_path / "fresh", probe__enabled=True))
    cli(*train(run, probe__enabled=True))
    assert probes(run) == probes(tmp_path / "fresh") and probes(run)[0].keys() == {"linear", "knn", "fine_tuned"}
    assert metrics_of(run) == metrics_of(finished)
    cli(*train(run, probe__enabled=True, probe__images=6))
    assert probes(run) != probes(tmp_path / "fresh") and all(probes(run))
    cli(*train(run))
    assert probes(run) == [None, None]
    shutil.rmtree(run / "stages/first/checkpoints")
    assert "which is gone" in cli(*train(run, probe__enabled=True), status=1)


@pytest.mark.parametrize("checkpoint_every", [1, 100])
def test_after_an_early_divergence_a_lower_rate_gives_that_rates_run(train, finished, cli, tmp_path, checkpoint_every):
    command = train(tmp_path, train__checkpoint_every=checkpoint_every)
    message = cli(*command, *flags(train__optimizer__learning_rate=1e12), status=1)
    assert "Training diverged" in message and "its starting weights" in message
    assert "first.optimizer.learning_rate" in cli(*command, *flags(first__optimizer__learning_rate=1e-3), status=1)
    cli(*command)
    assert (tmp_path / "encoder.safetensors").read_bytes() == (finished / "encoder.safetensors").read_bytes()
    assert results_of(tmp_path)["warnings"] == []
    assert "other settings" in cli(*command, *flags(train__optimizer__learning_rate=1e-3), status=1)


def test_after_a_late_divergence_a_lower_rate_continues_from_good_weights(train, cli, tmp_path):
    # The rate jumps at step 5, to one under which the loss stays finite for some steps.
    command = train(tmp_path, train__steps=40, train__optimizer__milestones=((0.1, 1e5),), stages="train")
    assert "good checkpoint, at step 4." in cli(*command, status=1)
    assert saved_steps(tmp_path / "stages/train") == [4]
    before = metrics_of(tmp_path)[:5]
    assert "from 0.01 to 1e-07 at step 4" in cli(*command, *flags(train__optimizer__learning_rate=1e-7))
    assert metrics_of(tmp_path)[:5] == before and metrics_of(tmp_path)[-1]["skipped"] == 0
    assert max(np.abs(array).max() for array in read_model(tmp_path / "encoder.safetensors").weights.values()) < 10


@pytest.mark.parametrize(("size", "loss", "good"), [(2, 3.9, 7), (2, np.nan, 0), (2, 4.1, 0), (101, 1, 0)])
def test_a_checkpoint_is_judged_by_its_size_and_the_next_loss_across_a_restart(tmp_path, size, loss, good):
    watch = Watch(tmp_path, [])
    watch.follow(0, 1.0), watch.observe(2.0), watch.follow(7, size), watch.record(diverged=False)
    watch = Watch(tmp_path, [7])
    watch.follow(7, size), watch.observe(loss), watch.observe(1.0), watch.record(diverged=True)
    assert watch.health.good_step == good


@pytest.mark.parametrize("full", ["metrics.jsonl", "events.out"])
def test_a_full_disk_under_the_log_is_one_message(train, finished, cli, tmp_path, monkeypatch, full):
    kind, opened = type(epath.Path()), []
    open_file = kind.open

    def fill_up(path, mode="r", **options):
        if path.name.startswith(full) and "a" in mode and (opened.append(path) or len(opened) > 4):
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_file(path, mode, **options)

    with monkeypatch.context() as patch:
        patch.setattr(kind, "open", fill_up)
        message = cli(*train(tmp_path), status=1).splitlines()[-1]
    assert "No space left" in message and full in message and "Make room" in message
    cli(*train(tmp_path))
    assert (tmp_path / "encoder.safetensors").read_bytes() == (finished / "encoder.safetensors").read_bytes()
