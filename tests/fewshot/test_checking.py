"""Scoring a classifier, explaining it, choosing what to label, sorting, and the cache of features."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn import metrics

from fsl_jax import FewShotClassifier, disk_cache
from fsl_jax.fewshot.embedding import Embedder
from fsl_jax.fewshot.rates import rate
from fsl_jax.fewshot.suggestions import covering
from fsl_jax.heads.metric import unit_rows
from tests.support import class_image, normal, write_class_folders

NAMES = ["fox", "owl", "wolf"]


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 10), (200, 200)])
def test_an_interval_is_wilsons(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    np.testing.assert_allclose(rate(right / count, count)[1:], expected, atol=1e-4)


def test_evaluate_agrees_with_scikit_learn_and_leaves_the_examples_out(saved, examples, cli, tmp_path):
    data = write_class_folders(tmp_path / "checked", NAMES, 8, first=20)
    for name in ("020.png", "021.png"):
        (data / "fox" / name).rename(data / "owl" / f"fox{name}")
    files = sorted(data.rglob("*.png"))
    truth, answers = [file.parent.name for file in files], FewShotClassifier.load(saved).predict(files)
    shutil.copy(examples / "wolf/000.png", data / "wolf")
    command = "evaluate", "--classifier", saved, "--data", data
    record = json.loads(cli(*command, "--json", "--output", tmp_path / "page.html"))

    assert record["among_examples"] == {"images": 1, "paths": [str(data / "wolf/000.png")]}
    assert record["accuracy"]["value"] == pytest.approx(metrics.accuracy_score(truth, answers))
    assert record["balanced_accuracy"]["value"] == pytest.approx(metrics.balanced_accuracy_score(truth, answers))
    found = [[entry[name]["value"] for entry in record["classes"]] for name in ("precision", "recall")]
    np.testing.assert_allclose(
        found, metrics.precision_recall_fscore_support(truth, answers, labels=NAMES, average=None)[:2]
    )
    assert "'owl' taken for 'fox': 2" in cli(*command) and "taken for fox" in (tmp_path / "page.html").read_text()


def test_the_threshold_has_the_effect_that_is_stated(encoder):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    shares = (0.3 + 0.4 * labels + 0.2 * rng.normal(size=200)).clip(0, 1)
    images = [np.uint8((1 - share) * class_image(0, n) + share * class_image(1, n)) for n, share in enumerate(shares)]
    classifier = FewShotClassifier(encoder).fit(images[:20], labels[:20])
    stated = classifier.evaluate(images[20:], labels[20:], wanted_precision=0.93)["threshold"]
    answers = classifier.set_params(threshold=stated["threshold"]).predict(images[20:])
    answered = answers != "unknown"
    assert 0.2 < answered.mean() == pytest.approx(stated["answered"], abs=0.03) and not answered.all()
    assert (answers == labels[20:])[answered].mean() >= 0.93


def test_an_explanation_names_the_nearest_examples_and_the_half_that_decided(saved):
    image = class_image(1, 30)
    image[:, 10:] = class_image(0, 30)[:, 10:]
    plain, mixed = FewShotClassifier.load(saved).explain([class_image(2, 30), image])
    assert [example.label for example, _ in plain.nearest] == ["wolf"] * 3 and plain.runner_up[1] < plain.likeliest[1]
    assert {mixed.likeliest[0], mixed.runner_up[0]} == {"fox", "owl"}
    assert (mixed.map[:, :3].mean() > mixed.map[:, 5:].mean()) == (mixed.likeliest[0] == "owl")


def test_the_picks_are_those_of_a_plain_greedy_search():
    directions, weights, covered, expected = unit_rows(normal(40, 5)), np.abs(normal(40)), np.zeros(40), []
    picks = covering(directions, covered, weights, 8)
    for _ in range(8):
        expected.append(max(range(40), key=lambda row: weights @ np.maximum(covered, directions @ directions[row])))
        covered = np.maximum(covered, directions @ directions[expected[-1]])
    assert picks == expected


def test_suggestions_find_a_new_class_and_once_labelled_are_taken_in(saved, cli, tmp_path):
    pool, table = write_class_folders(tmp_path / "pool", [*NAMES, "yak"], 6), tmp_path / "next.csv"
    cli("suggest", "--classifier", saved, pool, "--count=3", "--output", table)
    rows = list(csv.DictReader(io.StringIO(table.read_text())))
    assert len(rows) == 3 and "yak" in rows[0]["path"]
    table.write_text(table.read_text().replace(f"{rows[0]['path']},", f"{rows[0]['path']},yak"))
    cli("suggest", "--classifier", saved, pool, "--output", table, status=1)
    cli("fit", "--classifier", saved, "--support", table, "--output", saved)
    assert FewShotClassifier.load(saved).predict(pool / "yak").tolist() == ["yak"] * 6


def test_a_pool_without_labels_falls_into_its_classes(saved, cli, tmp_path):
    pool = write_class_folders(tmp_path / "pool", 3, 8)
    cli(
        "suggest",
        "--model",
        saved,
        pool,
        "--sort-into",
        tmp_path / "groups",
        "--review",
        tmp_path / "page.html",
        "--link",
    )
    groups = [{link.resolve().parent.name for link in folder.iterdir()} for folder in (tmp_path / "groups").iterdir()]
    assert sorted(map(sorted, groups)) == [["class00"], ["class01"], ["class02"]]


def test_sorting_stays_in_its_folder_and_replaces_nothing(saved, cli, tmp_path):
    cli("fit", "--classifier", saved, "--rename", "fox", "../fox", "--output", saved)
    new, target = write_class_folders(tmp_path / "new", 2, 1, first=9), tmp_path / "sorted"
    (target / "owl").mkdir(parents=True), (target / "owl/009.png").write_text("mine")
    for _ in range(2):
        cli("predict", "--classifier", saved, new, "--sort-into", target)
    assert sorted(file.parent.name for file in target.rglob("*.png")) == ["%2E.%2Ffox", "owl", "owl"]
    assert (target / "owl/009.png").read_text() == "mine" and len(list(new.rglob("*.png"))) == 2


def test_only_new_pixels_are_embedded(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "SETTLING_SECONDS", 0)
    new, embedded, batches = write_class_folders(tmp_path / "new", 2, 2, first=77), [], Embedder.batches
    monkeypatch.setattr(
        Embedder, "batches", lambda self, images, *rest: embedded.append(len(images)) or batches(self, images, *rest)
    )
    assert FewShotClassifier.load(saved).predict(new).tolist() == ["fox", "fox", "owl", "owl"]
    Image.fromarray(class_image(2, 77)).save(new / "class00/077.png")
    (new / "class01/077.png").rename(new / "class01/moved.png")
    assert FewShotClassifier.load(saved).predict(new).tolist() == ["wolf", "fox", "owl", "owl"]
    assert embedded == [4, 1]


def test_the_cache_keeps_to_its_limit_and_a_damaged_entry_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("FSL_JAX_CACHE", str(tmp_path)), monkeypatch.setenv(disk_cache.LIMIT_VARIABLE, "0.005")
    cache = disk_cache.DiskCache()
    for key in range(1000):
        cache.put(key, {"x": np.full(1250, key)})
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 5e6 and cache.get(999, ["x"])["x"][0] == 999
    for file in files:
        file.write_bytes(file.read_bytes()[:50])
    assert cache.get(999, ["x"]) is None
