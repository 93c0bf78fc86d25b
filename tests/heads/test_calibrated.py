"""Heads as a classifier fits them."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.heads import HEADS, calibrated_ridge
from fsl_jax.heads.calibrated import PENALTY
from tests.support import normal


def calibration_error(confidences, right):
    """The expected calibration error in percent, over 15 equal bins."""
    bins = np.minimum(confidences * 15, 14).astype(int)
    return 100 * np.abs(np.bincount(bins, confidences - right)).sum() / right.size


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

    head, whole = FittedHead.fit(calibrated_ridge, features, labels), levelled(np.arange(12))
    scale = head.learnt["weights"][0, 0] / whole[0, 0]
    np.testing.assert_allclose(head.learnt["weights"], scale * whole, rtol=1e-3, atol=1e-4)
    held_out = np.exp([scale * normalize(features)[row] @ levelled(np.arange(12) != row) for row in range(12)])
    np.testing.assert_array_equal(head.held_out_guesses, held_out.argmax(1))
    np.testing.assert_allclose(head.held_out_probabilities, held_out.max(1) / held_out.sum(1), rtol=1e-3)


@pytest.mark.parametrize("noise", [2.5, 4.0])
@pytest.mark.parametrize("name", ["calibrated_ridge", "cosine", "prototype"])
def test_probabilities_are_calibrated_on_easy_and_hard_classes(name, noise):
    labels = np.arange(20 * 110) % 20
    features = normal(20, 128)[labels] + noise * normal(len(labels), 128)
    found = FittedHead.fit(HEADS[name], features[:200], labels[:200]).verdicts({"features": features[200:]})[0]
    assert calibration_error(found.max(1), found.argmax(1) == labels[200:]) < 5


def test_a_thousand_classes_with_uneven_and_single_shots():
    labels = np.repeat(np.arange(1000), np.arange(1000) % 3 + 1)
    centres = normal(1000, 64)
    fitted = FittedHead.fit(calibrated_ridge, centres[labels] + 0.3 * normal(len(labels), 64), labels)
    assert (fitted.logits(centres).argmax(1) == np.arange(1000)).mean() > 0.98


@pytest.mark.parametrize("shots", [[1, 1, 1], [1, 3, 8]])
@pytest.mark.parametrize("name", ["calibrated_ridge", "simpleshot"])
@pytest.mark.usefixtures("full_precision")
def test_an_episode_and_a_classifier_have_the_same_logits(name, shots):
    labels, queries = np.repeat(np.arange(3), shots), normal(7, 10)
    support = normal(3, 10)[labels] + normal(len(labels), 10, seed=1)
    fitted = FittedHead.fit(HEADS[name], support, labels)
    logits = fitted.learnt.get("scale", 1) * jax.jit(HEADS[name].episode)(support, np.eye(3)[labels], queries)
    np.testing.assert_allclose(fitted.logits(queries), logits, rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_heads_held_out_guesses_match_refitting_without_each_example():
    labels = np.arange(15) % 3
    support = normal(3, 4)[labels] + 1.5 * normal(15, 4)
    refits = (NearestCentroid().fit(np.delete(support, row, 0), np.delete(labels, row)) for row in range(15))
    expected = [refit.predict(support[[row]])[0] for row, refit in enumerate(refits)]
    assert FittedHead.fit(HEADS["prototype"], support, labels).held_out_guesses.tolist() == expected != labels.tolist()
