"""What the classifier takes for an image, a label and an example that it already has."""

import io
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from fsl_jax import FewShotClassifier, UserError
from tests.support import class_image

NAMES = ["fox", "owl", "wolf"]


@pytest.fixture(scope="module")
def fitted(encoder):
    return FewShotClassifier(encoder).fit([class_image(number % 3, number) for number in range(9)], NAMES * 3)


def assert_same_classifier(found, expected):
    queries = [class_image(number, 20) for number in range(8)]
    np.testing.assert_allclose(found.predict_proba(queries), expected.predict_proba(queries), atol=1e-4)
    checks = [sorted(row[1:] for row in classifier.leave_one_out()) for classifier in (found, expected)]
    assert checks[0] == [(label, guess, pytest.approx(chance, abs=1e-4)) for label, guess, chance in checks[1]]


def test_the_same_folder_again_adds_only_what_is_new_and_follows_a_move(encoder, examples, cli, tmp_path):
    FewShotClassifier(encoder).fit(examples).save(tmp_path / "saved")
    Image.fromarray(class_image(0, 7)).save(examples / "fox/new.png")
    (examples / "owl/000.png").rename(examples / "wolf/renamed.png")
    examples = examples.rename(tmp_path / "elsewhere")
    report = cli("fit", "--classifier", tmp_path / "saved", "--support", examples, "--output", tmp_path / "saved")
    assert [line.split()[:2] for line in report.splitlines()[1:4]] == [["fox", "4"], ["owl", "2"], ["wolf", "4"]]
    assert_same_classifier(FewShotClassifier.load(tmp_path / "saved"), FewShotClassifier(encoder).fit(examples))


def test_copies_in_one_folder_count_once_whatever_their_format(encoder, examples):
    clean = FewShotClassifier(encoder).fit(examples)
    for file in list(examples.rglob("*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} (1)"))
        Image.open(file).save(file.with_suffix(".bmp"))
    assert_same_classifier(FewShotClassifier(encoder).fit(examples), clean)


def test_images_that_differ_in_one_pixel_are_two_examples(encoder):
    images = np.array([class_image(0, 0), class_image(0, 0), class_image(1, 0)])
    images[1, 3, 3] += 1
    assert len(FewShotClassifier(encoder).fit(images, ["a", "a", "b"]).leave_one_out()) == 2


def test_an_image_in_two_classes_is_named_and_can_be_settled(encoder, examples, capsys):
    clean = FewShotClassifier(encoder).fit(examples)
    copy = shutil.copy(examples / "fox/000.png", examples / "owl/copy.png")
    classifier = FewShotClassifier(encoder).fit(examples)
    assert f"000.png in 'fox' and {copy} in 'owl' are the same image" in capsys.readouterr().err
    assert_same_classifier(classifier.partial_fit(copy, "fox"), clean)


def test_a_move_that_leaves_one_class_changes_nothing(encoder):
    images = [class_image(0, 0), class_image(1, 0)]
    classifier = FewShotClassifier(encoder).fit(images, [1, 2])
    with pytest.raises(UserError, match="Only the class '1' would be left"):
        classifier.partial_fit(images[1], 1)
    assert classifier.predict(images).tolist() == [1, 2]


def encoded(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        jnp.asarray,
        Image.fromarray,
        encoded,
        lambda pixels: io.BytesIO(encoded(pixels)),
        lambda pixels: pixels / 255,
        lambda pixels: pixels[None],
        lambda pixels: np.dstack([pixels, np.full((40, 40), 255, np.uint8)]),
    ],
)
def test_one_image_gets_one_answer(fitted, form):
    pixels = class_image(1, 30, 40)
    assert fitted.predict(form(pixels)).tolist() == ["owl"]
    np.testing.assert_allclose(fitted.predict_proba(form(pixels)), fitted.predict_proba([pixels]), atol=1e-5)


def test_grey_arrays_are_counted_by_their_shape(fitted):
    grey = class_image(1, 30, 40)[..., 0]
    assert [len(fitted.predict(array)) for array in (grey, grey[..., None], np.stack([grey] * 5))] == [1, 1, 5]
    with pytest.raises(UserError, match="channels first"):
        fitted.predict(np.stack([grey] * 3))
    with pytest.raises(UserError, match="not a NoneType"):
        fitted.predict(None)


def test_score_pairs_each_image_with_its_own_label(fitted):
    images, labels = [class_image(number, 30) for number in (0, 1, 2, 2)], np.array(["fox", "owl", "wolf", "fox"])
    assert fitted.score(images, labels) == fitted.score(iter(images), labels[:, None]) == 0.75
    assert fitted.score(images[1], "owl") == 1
    for wrong in ("fox", ["fox"], labels[:3], labels.reshape(2, 2), np.eye(4)):
        with pytest.raises(UserError, match="one label for each image"):
            fitted.score(images, wrong)


def test_score_knows_a_label_in_another_type_or_encoding(encoder):
    images = [class_image(0, 0), class_image(1, 0)]
    classifier = FewShotClassifier(encoder).fit(images, ["7", "caf\u00e9"])
    assert classifier.score(images[:1], [7]) == classifier.score(images[1:], ["cafe\u0301"]) == 1


def test_removing_and_renaming_give_what_fitting_afresh_would(encoder, examples, saved, cli):
    changes = "--remove-class=wolf", "--remove-example", examples / "fox/000.png", "--rename", "owl", "bird"
    cli("fit", "--classifier", saved, *changes, "--output", saved)
    shutil.rmtree(examples / "wolf"), (examples / "fox/000.png").unlink(), (examples / "owl").rename(examples / "bird")
    assert_same_classifier(FewShotClassifier.load(saved), FewShotClassifier(encoder).fit(examples))
    assert "Did you mean 'fox'" in cli("fit", "--classifier", saved, "--remove-class=fax", "--output", saved, status=1)
