"""The example package of docs/extending.md, taken from the page, installed and used as the page says."""

import csv
import io
import json
import re
import sys
import tomllib

import jax
import numpy as np
import pytest
from etils import epath

from fsl_jax import FewShotClassifier, load_encoder
from fsl_jax.recipe import recipe, stage
from fsl_jax.recipe.stages import Stage
from fsl_jax.sharding import data_mesh
from fsl_jax.training.checkpoints import Checkpoints
from fsl_jax.training.step import Program
from tests.support import RELEASED, ROOT, class_image, flags, new_encoder, results_of, write_class_folders

PAGES = {"current": ROOT / "docs" / "extending.md", "released": RELEASED / "extending_34f425d.txt"}


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.fixture
def installed(request, tmp_path, monkeypatch):
    """What pip would leave: the module, and its entry points in a dist-info folder."""
    page = PAGES[getattr(request, "param", "current")]
    (tmp_path / "my_methods.py").write_text(blocks(page, "python"))
    (info := tmp_path / "my_methods-0.1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-methods\nVersion: 0.1\n")
    groups = tomllib.loads(blocks(page, "toml"))["project"]["entry-points"]
    lines = [line for name, points in groups.items() for line in (f"[{name}]", *map("=".join, points.items()))]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    yield info
    sys.modules.pop("my_methods", None)


@pytest.mark.parametrize("installed", PAGES, indirect=True)
def test_an_outside_loss_backbone_and_head_train_and_load_again(installed, folders, tmp_path, cli):
    run = tmp_path / "run"
    changes = flags(train__task="vicreg", model__backbone="plain", model__options__width=8, model__image_size=16)
    changes += flags(train__method__projector=(8,), train__steps=2, train__batch_size=8, eval__episodes=20)
    changes += flags(data__name="folder", data__path=folders, eval__shots=1, validation__episodes=20)
    cli("train", "--config=barlow_cifar_fs", f"--workdir={run}", *changes)
    assert results_of(run)["model"]["backbone"] == "plain" and results_of(run)["stages"][1]["task"] == "vicreg"
    evaluate = "evaluate", "--model", run, "--data", folders, "--episodes=20", "--json"
    found = json.loads(cli(*evaluate, "--head=nearest"))["few_shot"][0]
    assert found["accuracy"] > 50 and not found["transductive"]

    (installed / "entry_points.txt").unlink()
    assert "Install the package" in cli(*evaluate, status=1)


@pytest.mark.parametrize("head", ["nearest", "best_patches", "centred"])
def test_an_outside_head_serves_evaluate_fit_predict_and_export(installed, head, folders, tmp_path, cli):
    import onnxruntime

    model, saved = RELEASED / "run_34f425d", tmp_path / "saved"
    record = cli("evaluate", "--model", model, "--data", folders, "--episodes=20", "--head", head, "--json")
    assert all(entry["accuracy"] > 60 for entry in json.loads(record)["few_shot"])
    assert json.loads(record)["few_shot"][0]["transductive"] == (head == "centred")

    examples, new = write_class_folders(tmp_path / "known", 3, 3), write_class_folders(tmp_path / "new", 3, 1, first=9)
    cli("fit", "--model", model, "--support", examples, "--head", head, "--output", saved)
    rows = list(csv.DictReader(io.StringIO(cli("predict", "--classifier", saved, new))))
    pixels = np.array([class_image(label, index) for index in (0, 1, 2, 9) for label in range(3)])
    found = load_encoder(model).activations(pixels)
    features = found.patches if head == "best_patches" else found.pooled
    logits = getattr(sys.modules["my_methods"], head)(features[:9], np.eye(3)[np.arange(9) % 3], features[9:])
    assert [row["label"] for row in rows] == [f"class{label:02}" for label in logits.argmax(1)]

    cli("export", saved, "--output", tmp_path / "model.onnx")
    images = np.array([class_image(label, 9) for label in range(5)])
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images})
    np.testing.assert_allclose(exported, FewShotClassifier.load(saved).predict_proba(images), atol=1e-3)

    (installed / "entry_points.txt").unlink()
    assert f"has the head '{head}'. Install" in cli("predict", "--classifier", saved, new, status=1)


def test_an_outside_task_splits_an_array_and_resumes_on_other_devices(installed, all_devices, tmp_path):
    settings = stage("vicreg", steps=2, batch_size=8, method=dict(projector=(6, 12)), optimizer=dict(name="sgd"))
    built, name = Stage(recipe(train=settings), "train"), "projector.output.kernel"
    task = built.task(new_encoder("conv4", 8, widths=(4,)), 0)
    batch = {"images": np.array([class_image(label, 0, 8) for label in range(8)]), "labels": np.zeros(8, np.int32)}

    def pieces(state):
        leaves = jax.tree.leaves_with_path(state)
        return [leaf.addressable_shards[0].data.shape for path, leaf in leaves if name in jax.tree_util.keystr(path)]

    programs = {count: Program(task, built.optimizer, 2, data_mesh(all_devices[:count])) for count in (1, 2, 4, 8)}
    alone, shared = (
        programs[count].step(programs[count].initial_state(task, built.key(1)), batch, np.zeros(count, np.int32))[0]
        for count in (1, 4)
    )
    assert pieces(shared) == [(6, 3)] * 2  # The parameter, and its momentum.
    assert np.any(alone.params[name] != task.projector.output.kernel[...])
    np.testing.assert_allclose(shared.params[name], alone.params[name], atol=1e-6)

    with Checkpoints(epath.Path(tmp_path)) as checkpoints:
        checkpoints.save(1, shared)
    for count, piece in ((2, (6, 6)), (8, (6, 12))):  # Eight devices do not divide it.
        with Checkpoints(epath.Path(tmp_path)) as checkpoints:
            restored = checkpoints.restore(programs[count], task)
        assert pieces(restored) == [piece] * 2
        np.testing.assert_array_equal(restored.params[name], shared.params[name])
