import csv
import io
import json
import re
import shlex
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fsl_jax import FewShotClassifier, UserError
from fsl_jax.arrays import builder, named_arrays
from fsl_jax.data.decoding import Decoder
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.fewshot import classifier_file
from fsl_jax.fewshot.episodes import draw_episodes
from fsl_jax.models.encoder import Model
from fsl_jax.models.encoder_file import save_model
from tests.support import (
    ROOT,
    class_image,
    new_encoder,
    normal,
    start,
    write_class_folders,
    write_photos,
)

NAMES = ["=cmd()", "<b>cats", "dogs, big"]
ENCODERS = {
    "conv4": partial(new_encoder, "conv4", 16, widths=(16, 16)),
    "resnet12": partial(new_encoder, "resnet12", 18, widths=(4, 4, 8)),
    "resnet": partial(new_encoder, "resnet18", 16, widths=(8, 8), depths=(1, 1)),
    "dual": partial(new_encoder, "convnext", 16, depths=(1, 1), widths=(8, 8), support_depths=(1, 2)),
    "vit": partial(new_encoder, "vit", 16, width=8, depth=1, heads=2, patch=4, grid=3),
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A model, three classes of examples, and two new images of each."""
    root = tmp_path_factory.mktemp("classifier")
    save_model(Model(ENCODERS["conv4"]()), root / "model" / "encoder.safetensors", {})
    write_class_folders(root / "examples", NAMES, 4)
    write_class_folders(root / "new", 3, 2, size=40, first=10)
    return root


def rows_of(text):
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["path", "label", "probability"]
    return rows


def test_predict_names_new_images_and_keeps_names_as_text(home, cli, tmp_path):
    command = "predict", "--support", home / "examples", "--model", home / "model", home / "new"
    rows = rows_of(cli(*command, "--contact-sheet", tmp_path / "sheet.html"))
    assert [label for _, label, _ in rows] == ["'=cmd()"] * 2 + ["<b>cats"] * 2 + ["dogs, big"] * 2
    assert "<b>cats" not in (page := (tmp_path / "sheet.html").read_text()) and "\\u003cb\\u003ecats" in page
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
    square = Decoder.square
    monkeypatch.setattr(Decoder, "square", lambda *arguments: embedded.append(1) or square(*arguments))
    grown.partial_fit(images[6:], labels[6:])
    assert len(embedded) == 2 and grown.predict(images).tolist() == labels.tolist()
    np.testing.assert_allclose(grown.predict_proba(images), at_once.predict_proba(images), atol=1e-4)


def test_mistakes_get_messages(home, cli, tmp_path, monkeypatch):
    def refusal(support, query=home / "new"):
        return cli("predict", "--model", home / "model", "--support", support, query, status=1)

    assert "are in no class's subfolder" in refusal(home / "examples" / NAMES[1])
    write_class_folders(tmp_path, 1, 2)
    (tmp_path / "owl").mkdir()
    write_class_folders(tmp_path, ["fox"], 1)
    assert "owl holds no images" in refusal(tmp_path)
    assert "does not exist" in refusal(home / "examples", tmp_path / "none")
    assert "no saved classifier" in cli(
        "predict", "--classifier", home / "model/encoder.safetensors", home / "new", status=1
    )
    with pytest.raises(UserError, match="Call fit first"):
        FewShotClassifier(home / "model").predict(home / "new")
    FewShotClassifier(home / "model").fit(home / "examples").save(tmp_path / "saved")
    monkeypatch.setattr(classifier_file, "FORMAT_VERSION", 0)
    assert "format version 2" in cli("predict", "--classifier", tmp_path / "saved", home / "new", status=1)


@pytest.mark.parametrize(
    ("backbone", "head"), [("conv4", "adaptive"), ("dual", "calibrated_ridge"), ("vit", "adaptive")]
)
def test_evaluate_scores_exactly_what_predict_ships(backbone, head, cli, tmp_path):
    rng, photos = np.random.default_rng(0), write_photos(tmp_path / "photos", 3, 12)
    files = sorted(photos.rglob("*.jpg"))
    for file, other in zip(files, rng.permutation(files), strict=True):  # So that the classes are hard to tell.
        Image.blend(Image.open(file), Image.open(other), 0.5).save(file)
    save_model(Model(ENCODERS[backbone]()), tmp_path / "model", {})
    episode = "--way=3", "--shot=3", "--queries=9", "--episodes=6"
    record = cli("evaluate", "--model", tmp_path / "model", "--data", photos, f"--head={head}", *episode, "--json")

    labels, classifier = np.arange(36) // 12, FewShotClassifier(tmp_path / "model", unknown=False)
    episodes, files = draw_episodes(labels, EpisodeShape(3, 3, 9), 6, 0), np.array(files)
    accuracies = [
        classifier.fit(files[support], labels[support]).score(files[queries], labels[queries])
        for support, queries in zip(episodes.support, episodes.queries, strict=True)
    ]
    assert 40 < json.loads(record)["few_shot"][0]["accuracy"] == pytest.approx(100 * np.mean(accuracies), abs=1e-3)
    assert np.mean(accuracies) < 0.95


def test_a_table_and_an_archive_serve_as_their_folder_does(home, cli, tmp_path):
    examples = shutil.copytree(home / "examples", tmp_path / "examples")
    archive = shutil.make_archive(tmp_path / "examples", "zip", tmp_path, "examples")
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        rows = [(path.relative_to(tmp_path), path.parent.name) for path in sorted(examples.rglob("*.png"))]
        csv.writer(file).writerows([("path", "label"), *rows])
    command = "predict", "--model", home / "model", home / "new", "--support"
    assert cli(*command, examples) == cli(*command, archive) == cli(*command, tmp_path / "labels.csv")
    assert "one of this command's inputs" in cli(*command, archive, "--output", archive, status=1)


def test_a_lone_folder_adds_one_class_unless_it_may_hold_several(home, tmp_path):
    def extended(*folders):
        root = Path(tempfile.mkdtemp(dir=tmp_path))
        write_class_folders(root, folders, 1, first=50)
        classes = FewShotClassifier(home / "model").fit(home / "examples").partial_fit(root).classes_
        return sorted(set(classes) - set(NAMES))

    assert extended("owl") == ["owl"] and extended(f"{NAMES[1]}/day", f"{NAMES[1]}/night") == []
    assert extended(f"download/{NAMES[1]}", "download/owl") == ["owl"]
    with pytest.raises(UserError, match="may be one new class, or hold the classes"):
        extended("owl/day", "owl/night")


def test_a_transductive_head_reads_all_the_queries_at_once(home, monkeypatch):
    classifier = FewShotClassifier(home / "model", head="soft_k_means").fit(home / "examples")
    together = classifier.predict_proba(home / "new")
    monkeypatch.setattr("fsl_jax.fewshot.classifier.IMAGES_AT_ONCE", 2)
    np.testing.assert_allclose(classifier.predict_proba(home / "new"), together, rtol=1e-3)
    monkeypatch.setattr("fsl_jax.fewshot.classifier.MOST_JOINT_QUERIES", 5)
    with pytest.raises(UserError, match="takes at most 5"):
        classifier.predict(home / "new")


@pytest.mark.parametrize(
    ("backbone", "head"),
    [*((name, "auto") for name in ENCODERS), ("conv4", "ridge"), ("conv4", "logistic")],
)
def test_onnxruntime_gives_the_classifiers_probabilities(backbone, head, home, cli, tmp_path):
    import onnxruntime

    encoder = ENCODERS[backbone]()
    encoder = builder(encoder)(
        {name: array + 0.1 * normal(*array.shape) for name, array in named_arrays(encoder).items()}
    )
    classifier = FewShotClassifier(encoder, head=head).fit(home / "examples")
    classifier.save(tmp_path / "saved")
    cli("export", tmp_path / "saved", "--output", tmp_path / "model.onnx")
    session, images = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        np.array([class_image(n, 9, encoder.image_size) for n in range(5)]),
    )
    (shares,), answers = session.run(None, {"images": images}), classifier.predict(images)
    names = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert names[:3] == sorted(NAMES) and [names[column] for column in shares.argmax(1)] == answers.tolist()
    is_known = answers != "unknown"
    assert is_known.any()
    np.testing.assert_allclose(shares[is_known, :3], classifier.predict_proba(images)[is_known], atol=1e-3)


def test_a_name_in_either_unicode_form_adds_to_the_same_class(home, tmp_path):
    images = [class_image(number, 0) for number in range(2)]
    FewShotClassifier(home / "model").fit(images, ["cafe\u0301", "tea"]).save(tmp_path / "saved")
    write_class_folders(tmp_path / "more", ["caf\u00e9"], 1)
    classifier = FewShotClassifier.load(tmp_path / "saved").partial_fit(tmp_path / "more")
    assert classifier.classes_.tolist() == ["cafe\u0301", "tea"]


def test_the_docs_examples_run(home, cli, tmp_path, monkeypatch):
    """Every command and Python block of the pages on one's own images."""
    root = ROOT
    monkeypatch.chdir(tmp_path)
    for name in ("facebook/dinov2-small", "timm/convnext_tiny.fb_in1k"):  # Local folders stand in for the hub.
        shutil.copytree(home / "model", name)
    shutil.copytree(home / "examples", "my_classes"), shutil.copytree(home / "new", "new_photos")
    write_class_folders(Path("more_classes"), ["owl"], 2, first=30)
    write_class_folders(Path("checked"), NAMES, 3, first=40), write_class_folders(Path(), ["unlabelled"], 30)
    write_class_folders(Path("good_parts"), ["good"], 4)
    Path("corrections.csv").write_text("path,label\nnew_photos/class00/010.png,cat\nunlabelled/009.png,blurry\n")
    text = "".join(
        (root / page).read_text()
        for page in ("README.md", "docs/own-images.md", "docs/reviewing.md", "docs/python-api.md")
    )
    commands = re.findall(r"^fsl-jax ((?:predict|fit|export|suggest|evaluate --classifier) .*)", text, re.M)
    assert len(commands) >= 7
    for command in commands:
        cli(*shlex.split(command, comments=True))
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
