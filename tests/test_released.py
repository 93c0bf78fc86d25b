"""What users stored with a released version opens whole."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from fsl_jax import FewShotClassifier
from tests.support import ACCENTED, RELEASED, flags, metrics_of, results_of, tiny, write_class_folders

EPISODES = dict(train__episode__way=4, train__episode__shot=1, train__episode__queries=1, train__steps=2)
SIZES = dict(model__options__widths=(4, 4), eval__queries=2, eval__episodes=10, validation__episodes=10)
TRAIN = "train", "--config=protonet_cifar_fs", "--workdir=run", *tiny("accented", **EPISODES, **SIZES)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_folders(Path("accented"), ACCENTED, 4)


@pytest.mark.parametrize("commit", ["7dcf68b", "34f425d"])
def test_a_run_on_decomposed_names_is_found_finished_and_continues_on_its_own_split(commit, cli):
    stored = RELEASED / f"run_{commit}"
    run = shutil.copytree(stored, Path("run"))
    cli(*TRAIN)
    assert results_of(run) == results_of(stored) and not (run / "results-1.json").exists()
    cli(*TRAIN, *flags(train__steps=3))
    assert metrics_of(run)[:-1] == metrics_of(stored) and metrics_of(run)[-1]["step"] == 3
    assert results_of(run)["data"] == results_of(stored)["data"]
    assert results_of(run)["stages"][0] == results_of(stored)["stages"][0]
    assert not any("training classes" in warning for warning in results_of(run)["warnings"])


def test_a_run_whose_steps_were_raised_does_not_serve_its_earlier_weights(cli):
    run = shutil.copytree(RELEASED / "run_34f425d", Path("run"))
    (run / "results.json").rename(run / "results-1.json")
    assert FewShotClassifier(run).encoder.card.backbone == "conv4"  # Only its test is being repeated.
    config = json.loads((run / "config.json").read_text())
    config["train"]["steps"] = 9
    (run / "config.json").write_text(json.dumps(config))
    assert "has not finished" in cli("evaluate", "--model", run, "--data", "accented", status=1)


def test_a_classifier_gives_its_answers_and_loses_its_twins_when_extended(cli):
    saved = RELEASED / "classifier_34f425d.safetensors"
    write_class_folders(Path("new"), 3, 1, first=10)
    found, expected = (
        list(csv.DictReader(io.StringIO(text)))
        for text in (
            cli("predict", "--classifier", saved, "new", "--top-k=3"),
            (RELEASED / "answers_34f425d.csv").read_text(),
        )
    )
    for row, wanted in zip(found, expected, strict=True):
        assert row["label"] == wanted["label"]
        assert float(row["probability"]) == pytest.approx(float(wanted["probability"]), abs=2e-4)

    examples = write_class_folders(Path("examples"), ["fox", "owl", "wolf"], 3)
    assert len(FewShotClassifier.load(saved).leave_one_out()) == 18
    moved = FewShotClassifier.load(saved).partial_fit([examples / "fox/000.png"], ["owl"])
    assert sorted(label for _, label, *_ in moved.leave_one_out()) == ["fox"] * 2 + ["owl"] * 4 + ["wolf"] * 3
    assert len(moved.partial_fit(examples).leave_one_out()) == 9
