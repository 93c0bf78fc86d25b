"""What users stored with a released version opens whole."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from fsl_jax import FewShotClassifier, load_encoder
from fsl_jax.models.description import Provenance
from fsl_jax.models.encoder_file import read_model
from fsl_jax.recipe.run_record import read_record
from fsl_jax.report.finished_runs import finished_run
from tests.support import (
    ACCENTED,
    RELEASED,
    flags,
    metrics_of,
    relative_error,
    results_of,
    tiny,
    write_class_folders,
    write_photos,
)

COMMITS = ["7dcf68b", "34f425d"]
EPISODES = dict(train__episode__way=4, train__episode__shot=1, train__episode__queries=1, train__steps=2)
SIZES = dict(model__options__widths=(4, 4), eval__queries=2, eval__episodes=10, validation__episodes=10)
TRAIN = "train", "--config=protonet_cifar_fs", "--workdir=run", *tiny("accented", **EPISODES, **SIZES)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_folders(Path("accented"), ACCENTED, 4)


def assert_holds(record, stored):
    """A record may have gained keys."""
    for key, value in stored.items():
        if key == "few_shot":
            assert all(old.items() <= new.items() for old, new in zip(value, record[key], strict=True))
        else:
            assert record[key] == value


@pytest.mark.parametrize("commit", COMMITS)
def test_a_runs_model_gives_its_figure_and_its_report_is_paired(commit, cli):
    run = RELEASED / f"run_{commit}"
    found = json.loads(cli("evaluate", "--model", run, "--data=accented", "--shot=1", "--json"))
    assert found["few_shot"][0]["accuracy"] == results_of(run)["few_shot"][0]["accuracy"]
    cli("report", run, shutil.copytree(run, "copy"), "--output=page.html")
    assert "(+0.00 ± 0.00)" in Path("page.html").read_text()


@pytest.mark.parametrize("commit", COMMITS)
def test_a_run_on_decomposed_names_is_found_finished_and_continues_on_its_own_split(commit, cli):
    stored = RELEASED / f"run_{commit}"
    run = shutil.copytree(stored, Path("run"))
    cli(*TRAIN)
    assert results_of(run) == results_of(stored) and not (run / "results-1.json").exists()
    cli(*TRAIN, *flags(train__steps=3))
    assert metrics_of(run)[:-1] == metrics_of(stored) and metrics_of(run)[-1]["step"] == 3
    assert results_of(run)["data"].items() >= results_of(stored)["data"].items()
    assert_holds(results_of(run)["stages"][0], results_of(stored)["stages"][0])
    assert not any("training classes" in warning for warning in results_of(run)["warnings"])


def test_a_run_whose_steps_were_raised_does_not_serve_its_earlier_weights(cli):
    run = shutil.copytree(RELEASED / "run_34f425d", Path("run"))
    (run / "results.json").rename(run / "results-1.json")
    assert FewShotClassifier(run).encoder.card.backbone == "conv4"  # Only its test is being repeated.
    config = json.loads((run / "config.json").read_text())
    config["train"]["steps"] = 9
    (run / "config.json").write_text(json.dumps(config))
    assert "has not finished" in cli("evaluate", "--model", run, "--data", "accented", status=1)


def assert_same_answers(printed, stored):
    found, expected = (list(csv.DictReader(io.StringIO(text))) for text in (printed, (RELEASED / stored).read_text()))
    for row, wanted in zip(found, expected, strict=True):
        assert row["label"] == wanted["label"]
        assert float(row["probability"]) == pytest.approx(float(wanted["probability"]), abs=2e-4)


@pytest.mark.parametrize("commit", COMMITS)
def test_a_vit_classifier_gives_its_answers_on_jpegs_even_when_saved_again(commit, cli):
    stored, new = RELEASED / f"vit_{commit}.safetensors", write_photos(Path("new"), 3, 1, first=10)
    cli("fit", "--classifier", stored, "--support", write_photos(Path("photos"), 3, 3), "--output=again")
    for saved in (stored, "again"):
        assert_same_answers(cli("predict", "--classifier", saved, new, "--top-k=3"), f"vit_answers_{commit}.csv")
    assert load_encoder(stored).provenance == Provenance(("ImageNet-22k", "ImageNet-1k"), saw_imagenet=True)


@pytest.mark.parametrize("commit", COMMITS)
def test_a_store_whose_source_is_gone_and_a_runs_model_give_their_record(commit, cli, monkeypatch):
    monkeypatch.setenv("FSL_JAX_CACHE", str(shutil.copytree(RELEASED / f"cache_{commit}", Path("cache").resolve())))
    episodes = "--split=all", "--shot=1", "--queries=2", "--episodes=50"
    found = json.loads(cli("evaluate", "--model", RELEASED / f"run_{commit}", "--data=fc100", *episodes, "--json"))
    expected = json.loads((RELEASED / f"evaluation_{commit}.json").read_text())
    assert found["data"].pop("framing") == "centre"
    assert_holds(found, expected | {key: found[key] for key in ("versions", "hardware", "warnings")})


def test_a_muon_run_continues_with_its_momentum(cli):
    run = shutil.copytree(RELEASED / "muon_34f425d", Path("run"))
    cli(*TRAIN, *flags(train__optimizer__name="muon", train__keep="last", train__steps=32))
    files = RELEASED / "muon_34f425d/encoder.safetensors", RELEASED / "muon_continued_34f425d.safetensors"
    before, expected, found = (
        read_model(file).weights["query.blocks.1.conv.kernel"] for file in (*files, run / "encoder.safetensors")
    )
    assert relative_error(found - before, expected - before) < 0.05


def test_the_python_examples_run_unchanged():
    shutil.copytree(RELEASED / "run_34f425d", "facebook/dinov2-small")  # A local folder stands in for the hub.
    for name, classes in (("my_classes", ["fox", "wolf"]), ("more_classes", ["owl"]), ("new_photos", 2)):
        write_class_folders(Path(name), classes, 2, first=len(name))
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (RELEASED / "python-api_34f425d.txt").read_text(), re.DOTALL):
        exec(block, names)
    assert names["probabilities"].shape == (4, 3) and names["logits"].shape == (2, 2)


def test_a_classifier_gives_its_answers_and_loses_its_twins_when_extended(cli):
    saved = RELEASED / "classifier_34f425d.safetensors"
    write_class_folders(Path("new"), 3, 1, first=10)
    assert_same_answers(cli("predict", "--classifier", saved, "new", "--top-k=3"), "answers_34f425d.csv")

    examples = write_class_folders(Path("examples"), ["fox", "owl", "wolf"], 3)
    assert len(FewShotClassifier.load(saved).leave_one_out()) == 18
    moved = FewShotClassifier.load(saved).partial_fit([examples / "fox/000.png"], ["owl"])
    assert sorted(label for _, label, *_ in moved.leave_one_out()) == ["fox"] * 2 + ["owl"] * 4 + ["wolf"] * 3
    assert len(moved.partial_fit(examples).leave_one_out()) == 9


def test_a_released_run_pools_with_one_of_todays_format_and_another_seed():
    folder = RELEASED / "run_34f425d"
    stored, today = finished_run(folder), read_record(folder) | {"seed": 7}
    assert stored.recipe == stored._replace(config=today).recipe
    today["train"]["view_size"] = 4
    assert stored.recipe != stored._replace(config=today).recipe
