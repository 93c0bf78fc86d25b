import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from fsl_jax import FewShotClassifier, UserError
from fsl_jax.arrays import named_arrays
from fsl_jax.fewshot import tuning
from tests.support import class_image, new_encoder

LABELS = np.arange(18) % 3
IMAGES = np.array([class_image(label, index) for index, label in enumerate(LABELS)])


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_mixin_order",
        "check_estimators_unfitted",
    ],
)
def test_scikit_learns_checks_that_fit_no_table_of_numbers(check):
    getattr(estimator_checks, check)("FewShotClassifier", FewShotClassifier())


def test_model_selection_and_pipelines_take_arrays_and_paths(encoder, examples):
    classifier, files = FewShotClassifier(encoder), sorted(examples.rglob("*.png"))
    assert cross_val_score(classifier, files, [file.parent.name for file in files], cv=3).tolist() == [1, 1, 1]
    search = GridSearchCV(classifier, {"threshold": [1.0, 0.0]}, cv=2).fit(IMAGES, LABELS)
    assert search.best_params_ == {"threshold": 0.0} and search.predict(IMAGES).tolist() == LABELS.tolist()
    assert (
        make_pipeline(classifier, StandardScaler(), LogisticRegression()).fit(IMAGES, LABELS).score(IMAGES, LABELS) == 1
    )
    with pytest.raises(NotFittedError):
        clone(classifier).transform(IMAGES)


def test_a_pickle_gives_the_same_answers_and_can_be_fitted_again(encoder):
    fitted, unfitted = FewShotClassifier(encoder).fit(IMAGES, LABELS), FewShotClassifier(encoder)
    copy, blank = pickle.loads(pickle.dumps([fitted, unfitted]))
    for found in (copy, clone(copy).fit(IMAGES, LABELS), blank.fit(IMAGES, LABELS)):
        np.testing.assert_allclose(found.predict_proba(IMAGES), fitted.predict_proba(IMAGES), atol=1e-5)


def test_tuning_is_kept_only_if_it_helps_and_its_examples_are_no_check(monkeypatch, tmp_path):
    encoder, labels = new_encoder("vit", 16, width=16, depth=2, heads=2, patch=4, grid=4), np.arange(32) % 2
    images = np.array([class_image(number, 0) for number in range(32)])
    monkeypatch.setattr(tuning, "STEPS", 3)
    for after, checkable in (((0.7, 0.7), 32), ((0.9, 0.7), 8)):
        scores = iter([(0.6, 0.6), after])
        monkeypatch.setattr(tuning, "held_out_score", lambda *_, scores=scores: next(scores))
        FewShotClassifier(encoder, tune=True).fit(images, labels).save(tmp_path / "saved")
        found = FewShotClassifier.load(tmp_path / "saved")
        moved = [
            name for name, array in named_arrays(found.encoder).items() if (array != named_arrays(encoder)[name]).any()
        ]
        assert len(found.partial_fit(images, labels).leave_one_out()) == checkable
        assert bool(moved) == (checkable < 32) and not any("kernel" in name or "blocks.0" in name for name in moved)
    with pytest.raises(UserError, match="two classes of at least 4"):
        FewShotClassifier(encoder, tune=True).fit(images[:6], labels[:6])
