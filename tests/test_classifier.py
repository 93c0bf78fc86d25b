import csv
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from flax import nnx
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from benchmarks.default_head import calibration_error
from fsl_jax import FewShotClassifier, UserError
from fsl_jax.arrays import builder, named_arrays
from fsl_jax.fewshot import classifier as classifier_module
from fsl_jax.fewshot.linear import PENALTY, fit_linear_head
from fsl_jax.models.encoder import Card, Encoder
from fsl_jax.models.storage import save_encoder
from tests.support import class_image, flags, normal, start, write_class_folders

NAMES = ["=cmd()", "<b>cats", "dogs, big"]
CARDS = {
    "conv4": Card("conv4", 16, {"widths": (16, 16)}),
    "resnet12": Card("resnet12", 18, {"widths": (4, 4, 8)}),
    "resnet": Card("resnet18", 16, {"widths": (8, 8), "depths": (1, 1)}),
    "dual": Card("convnext", 16, {"depths": (1, 1), "widths": (8, 8)}, support_depths=(1, 2)),
    "vit": Card("vit", 16, {"width": 8, "depth": 1, "heads": 2, "patch": 4, "grid": 3}),
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A model, three classes of examples, and two new images of each."""
    root = tmp_path_factory.mktemp("classifier")
    save_encoder(Encoder(CARDS["conv4"], rngs=nnx.Rngs(0)), root / "model" / "encoder.safetensors", {})
    write_class_folders(root / "examples", NAMES, 4)
    write_class_folders(root / "new", 3, 2, size=40, first=10)
    return root


def rows_of(text):
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["path", "label", "probability"]
    return rows


@pytest.mark.parametrize("width", [6, 40])
def test_the_head_and_its_leave_one_out_match_refitting_with_scikit_learn(width):
    labels = np.repeat(np.arange(3), [2, 4, 6])
    features, emphasis = normal(3, width)[labels] + 2 * normal(12, width), 4 / np.bincount(labels)[labels]

    def levelled(kept):
        ridge = Ridge(PENALTY, fit_intercept=False).fit(
            normalize(features[kept]), np.eye(3)[labels[kept]], emphasis[kept]
        )
        norms = np.square(ridge.coef_).sum(1)
        return ridge.coef_.T * norms.mean() / norms

    head, whole = fit_linear_head(features, labels), levelled(np.arange(12))
    scale = head.weights[0, 0] / whole[0, 0]
    np.testing.assert_allclose(head.weights, scale * whole, rtol=1e-3, atol=1e-4)
    held_out = np.exp([scale * normalize(features)[row] @ levelled(np.arange(12) != row) for row in range(12)])
    np.testing.assert_array_equal(head.held_out_guesses, held_out.argmax(1))
    np.testing.assert_allclose(head.held_out_probabilities, held_out.max(1) / held_out.sum(1), rtol=1e-3)


@pytest.mark.parametrize("noise", [2.5, 4.0])
def test_probabilities_are_calibrated_on_easy_and_hard_classes(noise):
    labels = np.arange(20 * 110) % 20
    features = normal(20, 128)[labels] + noise * normal(len(labels), 128)
    found = fit_linear_head(features[:200], labels[:200]).probabilities(features[200:])
    assert calibration_error(found.max(1), found.argmax(1) == labels[200:]) < 5


def test_a_thousand_classes_with_uneven_and_single_shots():
    labels = np.repeat(np.arange(1000), np.arange(1000) % 3 + 1)
    centres = normal(1000, 64)
    found = fit_linear_head(centres[labels] + 0.3 * normal(len(labels), 64), labels).probabilities(centres)
    assert (found.argmax(1) == np.arange(1000)).mean() > 0.98


def test_predict_names_new_images_and_keeps_names_as_text(home, cli, tmp_path):
    command = "predict", "--support", home / "examples", "--model", home / "model", home / "new"
    rows = rows_of(cli(*command, "--contact-sheet", tmp_path / "sheet.html"))
    assert [label for _, label, _ in rows] == ["'=cmd()"] * 2 + ["<b>cats"] * 2 + ["dogs, big"] * 2
    assert "&lt;b&gt;cats (2)" in (tmp_path / "sheet.html").read_text()
    cli(*command, "--top-k=5", "--output", tmp_path / "all.csv")
    everything = rows_of((tmp_path / "all.csv").read_text())
    assert everything[::3] == rows and sum(float(row[2]) for row in everything[:3]) == pytest.approx(1, abs=1e-3)
    assert {label for _, label, _ in rows_of(cli(*command, "--threshold=1"))} == {"unknown"}


def test_a_prediction_does_not_depend_on_the_other_queries(home):
    classifier, files = FewShotClassifier(home / "model").fit(home / "examples"), sorted((home / "new").rglob("*.png"))
    together = classifier.predict_proba(files)
    np.testing.assert_allclose(classifier.predict_proba(files[::-1] * 50)[:6], together[::-1], atol=1e-5)
    np.testing.assert_allclose(classifier.predict_proba(files[2])[0], together[2], atol=1e-5)


def test_an_unreadable_query_costs_only_its_own_row(home, cli, tmp_path):
    queries = shutil.copytree(home / "new", tmp_path / "new")
    (queries / "broken.jpg").write_text("not a photo")
    command = (
        "predict",
        "--support",
        home / "examples",
        "--model",
        home / "model",
        queries,
        "--output",
        tmp_path / "out.csv",
    )
    assert "1 of 7 images could not be read" in cli(*command, status=1)
    assert len(rows_of((tmp_path / "out.csv").read_text())) == 6


def test_fit_points_at_a_mislabelled_example_and_its_file_serves_a_new_process(home, cli, tmp_path):
    examples, model = (shutil.copytree(home / name, tmp_path / name) for name in ("examples", "model"))
    Image.fromarray(class_image(2, 50)).save(examples / NAMES[0] / "stray.png")
    report = cli("fit", "--support", examples, "--model", model, "--output", tmp_path / "saved")
    assert "80% (4 of 5)" in report and "stray.png is in '=cmd()' but looks like 'dogs, big'" in report
    expected = cli("predict", "--support", examples, "--model", model, home / "new")
    shutil.rmtree(examples), shutil.rmtree(model)
    assert start("predict", "--classifier", tmp_path / "saved", home / "new").communicate()[0] == expected


def test_new_classes_are_added_without_embedding_the_old(home, tmp_path, monkeypatch):
    images, labels = [class_image(label, index) for label in range(4) for index in range(2)], np.arange(8) // 2 * 10
    FewShotClassifier(home / "model").fit(images[:6], labels[:6]).save(tmp_path / "saved")
    at_once, grown, embedded = (
        FewShotClassifier(home / "model").fit(images, labels),
        FewShotClassifier.load(tmp_path / "saved"),
        [],
    )
    decode = classifier_module.decode
    monkeypatch.setattr(classifier_module, "decode", lambda *arguments: embedded.append(1) or decode(*arguments))
    grown.partial_fit(images[6:], labels[6:])
    assert len(embedded) == 2 and grown.predict(images).tolist() == labels.tolist()
    np.testing.assert_allclose(grown.predict_proba(images), at_once.predict_proba(images), atol=1e-4)


def test_mistakes_get_messages(home, cli, tmp_path, monkeypatch):
    def refusal(support, query=home / "new"):
        return cli("predict", "--model", home / "model", "--support", support, query, status=1)

    assert "is in no class's subfolder" in refusal(home / "examples" / NAMES[1])
    assert "at least two classes" in refusal(write_class_folders(tmp_path, 1, 2))
    assert "does not exist" in refusal(home / "examples", tmp_path / "none")
    assert "no saved classifier" in cli(
        "predict", "--classifier", home / "model/encoder.safetensors", home / "new", status=1
    )
    with pytest.raises(UserError, match="Call fit first"):
        FewShotClassifier(home / "model").predict(home / "new")
    FewShotClassifier(home / "model").fit(home / "examples").save(tmp_path / "saved")
    monkeypatch.setattr(classifier_module, "FORMAT_VERSION", 0)
    assert "format version 2" in cli("predict", "--classifier", tmp_path / "saved", home / "new", status=1)


@pytest.mark.parametrize("backbone", CARDS)
def test_onnxruntime_gives_the_classifiers_probabilities(backbone, home, cli, tmp_path):
    import onnxruntime

    encoder, side = Encoder(CARDS[backbone], rngs=nnx.Rngs(0)), CARDS[backbone].image_size
    encoder = builder(encoder)(
        {name: array + 0.1 * normal(*array.shape) for name, array in named_arrays(encoder).items()}
    )
    classifier = FewShotClassifier(encoder).fit(home / "examples")
    classifier.save(tmp_path / "saved")
    cli("export", tmp_path / "saved", "--output", tmp_path / "model.onnx")
    session, images = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        np.array([class_image(n, 9, side) for n in range(5)]),
    )
    np.testing.assert_allclose(session.run(None, {"images": images})[0], classifier.predict_proba(images), atol=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == sorted(NAMES)


def test_a_name_in_either_unicode_form_adds_to_the_same_class(home, tmp_path):
    images = [class_image(number, 0) for number in range(2)]
    FewShotClassifier(home / "model").fit(images, ["cafe\u0301", "tea"]).save(tmp_path / "saved")
    write_class_folders(tmp_path / "more", ["caf\u00e9"], 1)
    classifier = FewShotClassifier.load(tmp_path / "saved").partial_fit(tmp_path / "more")
    assert classifier.classes_.tolist() == ["cafe\u0301", "tea"]


def test_the_docs_examples_run(home, cli, tmp_path, monkeypatch):
    """Every command and Python block of the pages on one's own images."""
    root = Path(__file__).parents[1]
    monkeypatch.chdir(tmp_path)
    for name in ("facebook/dinov2-small", "timm/convnext_tiny.fb_in1k"):  # Local folders stand in for the hub.
        shutil.copytree(home / "model", name)
    shutil.copytree(home / "examples", "my_classes"), shutil.copytree(home / "new", "new_photos")
    write_class_folders(Path("more_classes"), ["owl"], 2, first=30)
    write_class_folders(Path(), ["unlabelled"], 64)
    text = "".join((root / page).read_text() for page in ("README.md", "docs/own-images.md", "docs/python-api.md"))
    commands = re.findall(r"^fsl-jax ((?:predict|fit|export|train --config=adapt) .*)", text, re.M)
    assert len(commands) >= 7
    shorter = flags(train__steps=2, model__image_size=16, train__method__projector=(8, 8))
    for command in commands:
        cli(*shlex.split(command, comments=True), *shorter * command.startswith("train"))
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(block, {})
    assert len(rows_of(Path("answers.csv").read_text())) == 6 * 3


@pytest.mark.hub
@pytest.mark.real_data
def test_the_default_model_names_real_images_from_five_examples(real_data, cli, tmp_path):
    for name in ("bicycle", "rocket", "snail"):
        for index, file in enumerate(sorted((real_data / "cifar100/test" / name).iterdir())[:10]):
            (folder := tmp_path / ("examples" if index < 5 else "new") / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder)
    cli("fit", "--support", tmp_path / "examples", "--output", tmp_path / "saved")
    rows = rows_of(cli("predict", "--classifier", tmp_path / "saved", tmp_path / "new"))
    assert sum(Path(path).parent.name == label for path, label, _ in rows) >= 14
    assert "differ from fsl_jax's by at most" in cli("export", tmp_path / "saved", "--output", tmp_path / "model.onnx")
