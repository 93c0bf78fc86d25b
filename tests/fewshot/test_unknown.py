"""Images that belong to no class, beside several classes and beside one."""

import json

import numpy as np
import pytest
from PIL import Image

from fsl_jax import FewShotClassifier
from tests.support import class_image, new_encoder

STRIPES = np.tile(np.uint8([0, 255])[:, None, None], (8, 16, 3))
IMAGES = [class_image(number % 2, number) for number in range(10)]


def test_a_foreign_image_is_unknown_unless_that_is_turned_off(saved, cli, tmp_path):
    (
        Image.fromarray(STRIPES).save(tmp_path / "foreign.png"),
        Image.fromarray(class_image(1, 9)).save(tmp_path / "own.png"),
    )
    command = "predict", "--classifier", saved, tmp_path / "foreign.png", tmp_path / "own.png", "--json"
    foreign, own = json.loads(cli(*command))
    assert (foreign["label"], foreign["unknown"], own["label"], own["unknown"]) == ("unknown", True, "owl", False)
    assert sum(own["probabilities"].values()) == pytest.approx(1, abs=1e-5) and len(own["probabilities"]) == 3
    assert json.loads(cli(*command, "--no-unknown"))[0]["label"] in own["probabilities"]


@pytest.mark.parametrize(("labels", "answer"), [(["Unknown", "b"], "(unknown)"), ([0, 1], -1), ([-1, 1], -2)])
def test_unknown_is_spelt_like_no_class(encoder, labels, answer):
    classifier = FewShotClassifier(encoder).fit(IMAGES, labels * 5)
    assert classifier.predict([STRIPES, class_image(0, 30)]).tolist() == [answer, labels[0]]


def test_one_class_finds_a_flaw_and_its_place_also_from_its_files(cli, tmp_path):
    import onnxruntime

    good = np.array([class_image(0, index, 32) for index in range(16)])
    flawed = good[12:].copy()
    flawed[:, 24:, :8] = 255 - STRIPES[:8, :8] // 255 * np.uint8([255, 0, 255])
    FewShotClassifier(new_encoder("conv4", 32, widths=(16, 16))).fit(good[:12], ["good"] * 12).save(tmp_path / "saved")
    classifier, queries = FewShotClassifier.load(tmp_path / "saved"), np.concatenate([good[12:], flawed])
    assert classifier.predict(queries).tolist() == ["good"] * 4 + ["unknown"] * 4
    places = classifier.explain(flawed[0])[0].map
    assert places[6:, :2].max() > 0.5 > places[:4].max()
    cli("export", tmp_path / "saved", "--output", tmp_path / "model.onnx")
    (shares,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": queries})
    assert shares.argmax(1).tolist() == [0] * 4 + [1] * 4
