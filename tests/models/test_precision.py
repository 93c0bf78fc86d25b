"""The narrow precisions, which give right answers on any CPU and are quick only on some."""

import numpy as np
import pytest
from flax import nnx

from fsl_jax import FewShotClassifier, UserError, ops
from fsl_jax.fewshot.embedding import embed_rows
from fsl_jax.models.description import Architecture, Preprocessing, Provenance
from fsl_jax.models.encoder import Encoder
from fsl_jax.models.hub.transformers_configs import DINOV2_DATA
from fsl_jax.models.narrowing import Int8Dense, narrowed
from fsl_jax.ops import precision
from fsl_jax.recipe import load_config
from fsl_jax.recipe.experiment import starting_model
from fsl_jax.recipe.loading import changed
from tests.support import class_image, new_encoder, normal, relative_error, write_class_folders

SMALL_VIT = dict(width=64, depth=2, heads=1, patch=4, grid=4)


def test_an_int8_product_is_close_in_rows_and_columns_of_any_size():
    x = np.asarray(normal(5, 96)) * np.array([[1e-6], [1], [1e6], [1], [0]], np.float32)
    kernel = np.asarray(normal(96, 40)) * np.logspace(-4, 4, 40, dtype=np.float32)
    found = np.asarray(ops.int8_dense(x, *ops.in_int8(kernel, axis=0)))
    lengths = np.linalg.norm(x, axis=1, keepdims=True) * np.linalg.norm(kernel, axis=0)
    assert (np.abs(found - x.astype(float) @ kernel) <= 0.005 * lengths).all()


@pytest.mark.parametrize(("name", "tolerance"), [("mixed", 0.01), ("int8", 0.03)])
def test_features_stay_close_to_float32_whatever_else_is_in_the_batch(name, tolerance):
    exact = new_encoder("vit", 16, precision="float32", **SMALL_VIT)
    images = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
    found = embed_rows(exact.replace(precision=name), images, np.arange(6))
    assert 1e-5 < relative_error(found, embed_rows(exact, images, np.arange(6))) < tolerance
    assert np.array_equal(embed_rows(exact.replace(precision=name), images, np.array([0, 0]))[0], found[0])


def test_narrowing_spares_the_first_mlp_and_the_original():
    encoder = new_encoder("vit", 16, precision="int8", **SMALL_VIT)
    first, second = narrowed(encoder).query.blocks
    assert first.mlp.fc1.kernel.dtype == "bfloat16" and {type(first.key), type(second.mlp.fc2)} == {Int8Dense}
    assert {str(array.dtype) for _, array in nnx.to_flat_state(nnx.state(encoder))} == {"float32"}


@pytest.mark.parametrize(
    ("instructions", "measured", "other"),
    [("avx2", "float32", "float32"), ("avx512_bf16", "mixed", "mixed"), ("avx512_bf16 avx512_vnni", "int8", "mixed")],
)
@pytest.mark.usefixtures("as_on_a_cpu")
def test_auto_follows_the_cpu_and_takes_int8_only_where_it_was_measured(instructions, measured, other, monkeypatch):
    monkeypatch.setattr(precision, "_cpu_has", instructions.__contains__)

    def blank(**provenance):
        return Encoder.blank(
            Architecture("vit", dict(width=384, depth=1)), Preprocessing(224), Provenance(**provenance)
        )

    dinov2 = blank(pretraining=DINOV2_DATA)
    assert dinov2.precision == measured
    others = (
        blank(),
        blank(pretraining=DINOV2_DATA, trained_on=("own",)),
        dinov2.replace(preprocessing=Preprocessing(112)),
    )
    assert {encoder.precision for encoder in others} == {other}


def test_a_classifier_fitted_in_one_precision_answers_in_another(tmp_path):
    examples, new = (write_class_folders(tmp_path / str(first), 3, 4, first=first) for first in (0, 10))
    fitted = FewShotClassifier(new_encoder("vit", 16, **SMALL_VIT), precision="int8", unknown=False).fit(examples)
    fitted.save(tmp_path / "saved")
    elsewhere = FewShotClassifier.load(tmp_path / "saved", precision="float32")
    assert elsewhere.predict(new).tolist() == np.repeat(fitted.classes_, 4).tolist()
    assert np.abs(elsewhere.predict_proba(new) - fitted.predict_proba(new)).max() < 0.05


def test_training_refuses_int8():
    with pytest.raises(UserError, match="no gradients"):
        starting_model(changed(load_config("quickstart"), {"precision": "int8"}))


def test_an_export_in_int8_is_smaller_close_and_independent_of_its_batch(cli, tmp_path):
    import onnxruntime

    encoder = new_encoder("vit", 16, **SMALL_VIT | dict(depth=3))
    FewShotClassifier(encoder).fit(write_class_folders(tmp_path / "examples", 3, 4)).save(tmp_path / "saved")
    images = np.stack([class_image(label, 20) for label in range(3)])
    found = {}
    for name, flags in (("exact", []), ("int8", ["--int8"])):
        cli("export", tmp_path / "saved", "--output", tmp_path / name, "--no-unknown", *flags)
        session = onnxruntime.InferenceSession(tmp_path / name)
        (found[name],) = session.run(None, {"images": images})
        assert np.allclose(session.run(None, {"images": images[:1]})[0], found[name][:1], atol=1e-5)
    assert 0 < np.abs(found["int8"] - found["exact"]).max() < 0.05
    assert (tmp_path / "int8").stat().st_size < 0.7 * (tmp_path / "exact").stat().st_size
