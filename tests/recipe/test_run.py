"""Whole runs, through the command line."""

import json
import shutil

import filelock
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fsl_jax.models.encoder_file import read_model
from fsl_jax.ops import fitted_mesh
from fsl_jax.recipe import load_config
from fsl_jax.recipe.loading import changed
from fsl_jax.report.tables import caveats
from fsl_jax.training.loop import Plan
from tests.support import flags, metrics_of, results_of, tiny, write_class_folders, write_timm_folder

EPISODES = dict(
    train__episode__way=4, train__steps=6, train__log_every=2, train__validate_every=3, train__checkpoint_every=3
)


def protonet(folders, run, **changes):
    return "train", "--config=protonet_cifar_fs", f"--workdir={run}", *tiny(folders, **EPISODES | changes)


@pytest.fixture(scope="module")
def finished(folders, tmp_path_factory):
    from fsl_jax.cli import execute

    run = tmp_path_factory.mktemp("runs") / "protonet"
    assert execute(protonet(folders, run)) == 0
    return run


def test_a_run_leaves_its_files(finished):
    lines, results = metrics_of(finished), results_of(finished)
    assert [line["step"] for line in lines] == [0, 2, 3, 4, 6] and all("loss" in line for line in lines[1:])
    assert {"way": 5, "shot": 1, "head": "prototype", "episodes": 50}.items() <= results["few_shot"][0].items()
    assert results["few_shot"][0]["accuracy"] > 60 and results["pretrained_on"] == "nothing"
    assert results["data_fingerprint"] == json.loads((finished / "config.json").read_text())["data_fingerprint"]
    assert results["stages"][1]["kept_step"] == max(lines[2::2], key=lambda line: line["val_accuracy"])["step"]
    events = EventAccumulator(str(finished / "tensorboard")).Reload().Scalars("train/loss")
    assert [(event.step, event.value) for event in events] == [(x["step"], pytest.approx(x["loss"])) for x in lines[1:]]


def test_evaluate_repeats_the_runs_test(finished, folders, cli):
    found = json.loads(cli("evaluate", "--model", finished, "--data", folders, "--shot", 1, "--episodes", 50, "--json"))
    assert found["few_shot"] == results_of(finished)["few_shot"] and not found["warnings"]
    text = cli(
        "evaluate",
        "--model",
        finished,
        "--data",
        folders,
        "--episodes=20",
        "--shot=1",
        "--split=all",
        "--head",
        "simpleshot",
        "tim",
    )
    assert (
        "tim (transductive)" in text and "6 of the 16 evaluated classes were among the model's training classes" in text
    )


def test_running_again_changes_nothing_and_more_steps_continue(finished, folders, cli, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    assert "after train" in cli(*protonet(folders, run)) and metrics_of(run) == metrics_of(finished)
    cli(*protonet(folders, run, train__steps=8))
    assert metrics_of(run)[:-1] == metrics_of(finished) and metrics_of(run)[-1]["step"] == 8
    assert json.loads((run / "results-1.json").read_text()) == results_of(finished)


def test_several_steps_at_once_give_the_same_run(finished, folders, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("fsl_jax.recipe.stages.steps_at_once", lambda pixels: 10)
    spans, real_spans = [], Plan.spans
    monkeypatch.setattr(Plan, "spans", lambda *arguments: spans.extend(real_spans(*arguments)) or spans)
    cli(*protonet(folders, tmp_path, data__placement="device", train__log_every=3))
    assert spans == [range(3), range(3, 6)]
    losses, expected = ([line["loss"] for line in metrics_of(run)[1:]] for run in (tmp_path, finished))
    assert losses == pytest.approx([(2 * expected[0] + expected[1]) / 3, (expected[2] + 2 * expected[3]) / 3], rel=1e-4)
    assert results_of(tmp_path)["few_shot"] == results_of(finished)["few_shot"]


def test_spans_never_pass_over_a_step_that_is_due():
    spans = Plan(steps=43, log_every=12, checkpoint_every=18, validate_every=30).spans(9, 10)
    assert [span.stop for span in spans] == [10, 11, 12, 18, 24, 30, 36, 42, 43]


def test_a_run_folder_is_refused_when_it_differs_is_held_or_is_something_else(finished, folders, cli, tmp_path):
    message = cli(*protonet(folders, finished, seed=1, train__steps=4), status=1)
    assert "seed: 0 there, 1 now" in message and "train.steps: 6 there, 4 now" in message
    with filelock.FileLock(finished / ".lock"):
        assert "Another run is using" in cli(*protonet(folders, finished), status=1)
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds other files" in cli(*protonet(folders, tmp_path), status=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(data__path="no/such/folder"), "no/such/folder does not exist"),
        (dict(train__episode__way=7), "train split has too few classes: 6, where 7-way episodes need 7"),
        (dict(eval__shots=10), "has 24 images in the val split, but 10 shots and 15 queries need 25"),
        (dict(train__stpes=1), "Did you mean 'train.steps'?"),
        (dict(train__steps="many"), "train.steps needs a value like"),
        (dict(train__steps=0), "train.steps must be at least 1"),
        (dict(train__optimizer__name="adam"), "Did you mean 'adamw'?"),
        (dict(train__method__distance="cosin"), "Did you mean 'cosine'?"),
        (dict(train__support_depths="1,1"), "need a ConvNeXt"),
        (dict(data__name="mini_imagenet", data__path=""), "image-net.org"),
        (dict(init_from="nowhere"), "There is no model at nowhere"),
    ],
)
def test_a_mistake_gets_its_own_message_before_anything_is_written(folders, cli, tmp_path, changes, message):
    assert message in cli(*protonet(folders, tmp_path / "run", **changes), status=1)
    assert not (tmp_path / "run").exists()


def test_a_batch_that_accelerators_do_not_divide_is_refused(folders, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("jax.device_count", lambda: 3)
    monkeypatch.setattr("fsl_jax.recipe.run.devices_are_cores", lambda: False)
    assert "32 images of a train batch do not divide among 3 devices" in cli(*protonet(folders, tmp_path), status=1)


@pytest.mark.parametrize(("rows", "worthwhile", "used"), [(32, 100, 4), (30, 100, 6), (7, 100, 1), (30, 3.5, 3)])
def test_a_cpu_uses_the_most_cores_that_divide_the_batch(all_devices, monkeypatch, rows, worthwhile, used):
    monkeypatch.setattr("jax.device_count", lambda: 6)
    monkeypatch.setattr("jax.devices", lambda: all_devices[:6])
    assert fitted_mesh(rows, worthwhile).size == used


def test_ten_skipped_steps_in_a_row_stop_training(folders, cli, tmp_path):
    rare = dict(train__validate_every=40, train__checkpoint_every=40)
    command = protonet(folders, tmp_path, train__steps=40, train__optimizer__learning_rate=1e30, **rare)
    assert "not finite for 10 steps in a row" in cli(*command, status=1)
    assert metrics_of(tmp_path)[-1]["skipped"] >= 5


def test_unlabelled_images_train_and_a_collapse_is_called_one(cli, tmp_path):
    blank = write_class_folders(tmp_path / "data", 1, 1) / "class00"
    for index in range(1, 8):
        shutil.copy(blank / "000.png", blank / f"{index}.png")
    views = {f"train__augment__{name}": 0 for name in ("flip", "jitter", "grey", "solarise")} | {
        "train__augment__crop_area": 1
    }
    changes = dict(
        train__steps=8, train__batch_size=8, train__method__projector=(8, 8), train__profile_steps=1, **views
    )
    assert "collapsed" in cli(
        "train", "--config=barlow_cifar_fs", "--workdir", tmp_path / "run", *tiny(blank, **changes)
    )
    assert results_of(tmp_path / "run")["few_shot"] == [] and any(
        tmp_path.glob("run/stages/train/profile/**/*.xplane.pb")
    )


def test_mask_mixup_trains_from_an_earlier_run_and_is_pictured(finished, folders, cli, tmp_path):
    changes = flags(
        init_from=finished, train__steps=2, train__episode__way=3, train__method__grid=4, train__method__masked_blocks=4
    )
    config = tmp_path / "config.py"
    config.write_text(
        "from fsl_jax.recipe import recipe, stage\n"
        "def get_config():\n"
        "    return recipe(train=stage('mask_mixup', steps=9, batch_size=1, episode=dict(shot=2, queries=1)))\n"
    )
    cli("train", "--config", config, "--workdir", tmp_path / "run", *tiny(folders), *changes)
    assert metrics_of(tmp_path / "run")[-1]["unfinished_paths"] == 0
    kept = next(line for line in metrics_of(finished) if line["step"] == results_of(finished)["stages"][1]["kept_step"])
    assert metrics_of(tmp_path / "run")[0]["val_spread"] == kept["val_spread"]
    page = (tmp_path / "run" / "report.html").read_text()
    assert all(title in page for title in ("Saliency Fuse", "M-Mix", "Crop 6 by confidence, dropped"))
    both = cli("report", finished, tmp_path / "run", "--output", tmp_path / "both.html").strip()
    assert both.endswith("both.html") and "Side by side" in (tmp_path / "both.html").read_text()

    # As format version 1 stored it, the run is found finished, and can then be continued.
    path, command = tmp_path / "run" / "config.json", ("train", "--config", config, "--workdir", tmp_path / "run")
    stored = json.loads(path.read_text()) | {"format_version": 1}
    del stored["train"]["view_size"], stored["train"]["frozen"]
    for key in ("blending", "crop_size", "fusion"):
        del stored["train"]["method"][key]
    path.write_text(json.dumps(stored))
    cli(*command, *tiny(folders), *changes)
    assert not any(path.parent.glob("results-*.json"))
    assert "blending: 1.0 there" in cli(*command, *tiny(folders), *changes, *flags(train__method__blending=2), status=1)
    cli(*command, *tiny(folders), *changes, *flags(train__steps=3))
    assert metrics_of(path.parent)[-1]["step"] == 3 and json.loads(path.read_text())["format_version"] == 4


@pytest.mark.parametrize(
    ("fingerprint", "data", "protocol", "expected"),
    [
        (None, {}, {"episodes": 7}, []),
        ("other", {}, {}, ["different data"]),
        ("other", {"stored_size": 500}, {}, ["different sizes"]),
        ("other", {"stored_size": 500, "name": "cub"}, {}, ["different data"]),
        (None, {}, {"imbalance": 2.0}, ["differ in: imbalance"]),
    ],
)
def test_a_comparison_says_how_the_tests_differ(finished, fingerprint, data, protocol, expected):
    one = results_of(finished)
    other = one | {"data": one["data"] | data, "protocol": one["protocol"] | protocol}
    notes = caveats([one, other | {"data_fingerprint": fingerprint or one["data_fingerprint"]}])
    assert all(words in note for words, note in zip(expected, notes, strict=True))


def test_the_dual_recipe_runs_from_imported_weights(folders, cli, tmp_path):
    write_timm_folder(tmp_path)
    changes = dict(
        init_from=tmp_path,
        model__image_size=8,
        data__name="folder",
        data__path=folders,
        eval__episodes=20,
        eval__shots=1,
    )
    stages = dict(
        pretrain__steps=2,
        pretrain__batch_size=8,
        pretrain__method__projector=8,
        episodes__steps=2,
        episodes__batch_size=1,
    )
    cli(
        "train",
        "--config=dual_mini",
        "--workdir",
        tmp_path / "run",
        *flags(**changes, **stages, episodes__support_depths=2),
    )
    results, stored = results_of(tmp_path / "run"), read_model(tmp_path / "run" / "encoder.safetensors")
    assert [stage["name"] for stage in results["stages"]] == ["start", "pretrain", "episodes"]
    assert "gain_ci95" in results["stages"][2]["few_shot"][0] and "ImageNet-1k" in results["warnings"][0]
    assert stored.architecture.support_depths == (2,) and np.any(stored.weights["support.stages.0.blocks.0.gamma"])
    assert metrics_of(tmp_path / "run")[-1]["val_tower_agreement"] == pytest.approx(1, abs=0.01)


def test_a_report_is_self_contained_and_keeps_class_names_as_text(finished, cli, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    evidence = dict(np.load(run / "evidence.npz"))
    np.savez(run / "evidence.npz", **evidence | {"classes": np.array(["<script>", r"$\x$", "猫", "_a", "b"])})
    cli("report", run)
    page = (run / "report.html").read_text()
    assert (
        "&lt;script&gt;" in page
        and "<script" not in page
        and page.count('src="') == page.count('src="data:image/') > 20
    )


def test_another_task_or_backbone_brings_its_own_options():
    changes = {"pretrain.method.temperature": "0.5", "pretrain.task": "simclr", "model.backbone": "convnext"}
    config = changed(load_config("quickstart"), changes | {"episodes.task": "supervised"})
    assert config.pretrain.method.to_dict() == {"projector": (2048, 2048, 128), "temperature": 0.5}
    assert (config.pretrain.steps, config.model.options.to_dict(), "episode" in config.episodes) == (300, {}, False)


def test_values_are_parsed_to_their_keys_types():
    changes = {
        "train.steps": "1e3",
        "eval.shots": "5",
        "eval.heads": "ridge,tim",
        "train.remat": "true",
        "train.augment.flip": "0,1",
    }
    config = changed(load_config("protonet_cifar_fs"), changes | {"data.path": "2024"})
    assert [config[key] for key in changes] == [
        1000,
        (5,),
        ("ridge", "tim"),
        True,
        (0, 1),
    ] and config.data.path == "2024"
