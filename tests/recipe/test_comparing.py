"""`evaluate` on several models, heads and datasets, from the command and from Python."""

import csv
import html
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import fsl_jax
from fsl_jax.fewshot.embedding import Embedder
from tests.support import ROOT, class_image, new_encoder, normal, results_of

SETTINGS = {"model.image_size": 12, "model.options.widths": (4, 4), "train.steps": 2, "train.augment.crop_area": 0.6}
SETTINGS |= {"train.episode.way": 3, "train.episode.shot": 1, "train.episode.queries": 1, "data.split_seed": 3}
SETTINGS |= {"eval.episodes": 40, "eval.queries": 4, "validation.episodes": 4, "data.name": "folder"}
LABELS = np.arange(120) % 6
FEATURES = normal(6, 10)[LABELS] + 1.5 * normal(120, 10)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Classes that are hard to tell apart."""
    root = tmp_path_factory.mktemp("blended")
    for number in range(15 * 10):
        (folder := root / f"class{number % 15}").mkdir(exist_ok=True)
        Image.fromarray(class_image(number % 15, number) // 2 + class_image(99 + number, 0) // 2).save(
            folder / f"{number}.png"
        )
    return root


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    root, changes = tmp_path_factory.mktemp("runs"), SETTINGS | {"data.path": data}
    return [
        Path(fsl_jax.train("protonet_cifar_fs", root / f"seed{n}", changes | {"seed": n})["workdir"]) for n in (1, 2)
    ]


def test_a_runs_model_gives_the_runs_own_figures(runs, data, cli):
    record, own = json.loads(cli("evaluate", "--model", runs[0], "--data", data, "--json")), results_of(runs[0])
    keys = "accuracy", "ci95", "new_data_ci95"
    assert [[entry[key] for key in keys] for entry in record["few_shot"]] == [
        [entry[key] for key in keys] for entry in own["few_shot"]
    ]
    assert (record["run_seed"], record["episode_seed"], record["data"], record["warnings"]) == (1, 0, own["data"], [])
    assert "enlarged from 16 px" in cli(
        "evaluate", "--model", runs[0], "--data", data, "--image-size=20", "--queries=4", "--episodes=9"
    )


def test_seeds_are_pooled_and_other_rows_are_paired_with_the_first(runs, data, cli, tmp_path):
    models = {"untrained": new_encoder("conv4", 16, widths=(4,)), **{run.name: run for run in runs}}
    first, pooled = fsl_jax.evaluate(models, data, head="prototype", shot=1).rows
    alone = [results_of(run)["few_shot"][0]["accuracy"] for run in runs]
    assert (pooled["model"], pooled["runs"]) == ("seed1 + seed2", 2) and "gain" not in first
    assert pooled["accuracy"] == pytest.approx(np.mean(alone), abs=2e-3)
    assert pooled["ci95"] == pytest.approx(stats.t.ppf(0.975, 1) * stats.sem(alone), abs=0.02)
    assert pooled["gain"] == pytest.approx(pooled["accuracy"] - first["accuracy"], abs=2e-3)
    cli("report", *runs, "--output", tmp_path / "page.html")
    assert f"{pooled['accuracy']:.2f} ± " in (tmp_path / "page.html").read_text()


def test_another_head_embeds_nothing(runs, data, monkeypatch):
    fsl_jax.evaluate(runs[0], data, shot=1)
    monkeypatch.delattr(Embedder, "batches")
    assert len(fsl_jax.evaluate(runs[0], data, head=["cosine", "matching"], shot=2).rows) == 2


def test_a_numpy_head_on_stored_features_equals_the_built_in_one():
    def nearest_mean(support, targets, queries):
        means = np.asarray(targets.T @ support / targets.sum(0)[:, None])
        return -np.linalg.norm(queries[:, None] - means, axis=-1)

    for way in (3, "all", "meta-dataset"):
        built_in, own = fsl_jax.evaluate(
            FEATURES, LABELS, head=["prototype", nearest_mean], way=way, shot=2, episodes=20
        ).rows
        assert (own["head"], own["gain"], own["gain_ci95"], own["transductive"]) == ("nearest_mean", 0, 0, False)
        assert built_in["way"] == {"all": 6, "meta-dataset": "varied"}.get(way, way) and 40 < own["accuracy"] < 100
    with pytest.raises(fsl_jax.UserError, match="a logit for each query and class"):
        fsl_jax.evaluate(FEATURES, LABELS, head=lambda support, targets, queries: queries @ support.T, episodes=2)


def test_several_datasets_get_a_mean(data, folders):
    rows = fsl_jax.evaluate(lambda images: images.mean((1, 2)), [data, folders], shot=1, queries=3, episodes=30).rows
    assert rows[2]["accuracy"] == pytest.approx((rows[0]["accuracy"] + rows[1]["accuracy"]) / 2, abs=1e-3)
    assert rows[0]["accuracy"] < rows[1]["accuracy"] and rows[2]["data"] == "mean over the datasets"


def test_names_stay_text_in_every_format_and_a_file_replaces_only_its_kind(runs, data, cli, tmp_path):
    name = r"=a|<b>_50%&\x"
    comparison = fsl_jax.evaluate({name: FEATURES, "noisier": FEATURES + normal(120, 10, seed=1)}, LABELS, episodes=20)
    for suffix in ("txt", "json", "csv", "md", "tex", "html") * 2:
        comparison.save(tmp_path / f"table.{suffix}")
    assert next(csv.DictReader(io.StringIO(comparison.render("csv"))))["model"] == f"'{name}"
    assert r"| =a\|\<b\>\_50%\&\\x |" in comparison.render("markdown")
    assert r"=a$|$$<$b$>$\_50\%\&\textbackslash{}x &" in comparison.render("latex")
    assert html.escape(name) in comparison.render("html") and "<b>_" not in comparison.render("html")
    (tmp_path / "paper.tex").write_text("my paper")
    for output in (tmp_path / "paper.tex", runs[1] / "results.json", runs[1] / "report.html"):
        assert "left as it is" in cli("evaluate", "--model", runs[0], "--data", data, "--output", output, status=1)


def test_the_docs_notebook_runs(capsys):
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/evaluation.md").read_text(), re.DOTALL)
    exec(script, {})
    assert len(script.splitlines()) < 20 and re.search(
        r"nearest_neighbour +\d\d\.\d\d ± .*\([+-]", capsys.readouterr().out
    )
