import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge

from fsl_jax.heads import adaptive, one_class
from fsl_jax.heads.metric import fitted_metric, unit_rows
from fsl_jax.heads.views import VIEWS
from tests.support import normal


def views_of(labels, telling, seed=0, width=12):
    """Only the view `telling` depends on the class."""
    features = 0.3 * normal(len(labels), len(VIEWS), width, seed=seed) + normal(len(VIEWS), width)
    features[:, telling] += normal(labels.max() + 1, width)[labels]
    return unit_rows(features)


@pytest.mark.parametrize("shots", [(3, 3, 3), (2, 5, 9), (30, 50, 70)])
def test_the_weights_are_scikit_learns_balanced_ridge(shots):
    labels = np.repeat(np.arange(3), shots)
    support, targets = views_of(labels, 2), np.eye(3, dtype=np.float32)[labels]
    weights = 1 / np.array(shots)[labels] / np.mean(1 / np.array(shots))
    oracle = Ridge(0.35, fit_intercept=False).fit(
        fitted_metric(support, targets).rows(support), targets - 1 / 3, weights
    )
    np.testing.assert_allclose(adaptive.fit(support, labels).learnt["weights"], oracle.coef_.T, atol=2e-4)


@pytest.mark.parametrize("telling", [0, 2, 7])
def test_the_view_that_parts_the_classes_weighs_most(telling):
    labels = np.arange(24) % 4
    support = views_of(labels, telling)
    rows = fitted_metric(support, np.eye(4, dtype=np.float32)[labels]).rows(support).reshape(support.shape)
    assert np.square(rows).sum((0, 2)).argmax() == telling
    learnt = adaptive.fit(support, labels).learnt
    assert (adaptive.logits(support, labels, learnt, views_of(labels, telling, seed=1)).argmax(1) == labels).all()


def test_an_episode_in_jax_and_a_fit_in_any_order_agree():
    labels, order = np.arange(15) % 3, np.random.default_rng(0).permutation(15)
    support, queries = views_of(labels, 4), views_of(labels, 3, seed=1)
    fitted, shuffled = (
        adaptive.logits(x, y, adaptive.fit(x, y).learnt, queries)
        for x, y in ((support, labels), (support[order], labels[order]))
    )
    episode = np.asarray(jax.jit(adaptive)(support, np.eye(3)[labels], queries))
    np.testing.assert_allclose(fitted, shuffled, atol=2e-3)
    np.testing.assert_allclose(unit_rows(fitted), unit_rows(episode), atol=5e-3)


def test_one_class_scores_the_oddest_hundredth_of_the_patches():
    good, query = unit_rows(normal(3, 15, 15, 8)), unit_rows(normal(1, 15, 15, 8))
    learnt = one_class.fit_bank([one_class.varied_patches(layer, 225) for layer in good], 225)
    score, places = one_class.unusual_patches(learnt, one_class.matched_patches(learnt), query)
    distances = np.array([min(1 - patch @ known for known in good.reshape(-1, 8)) for patch in query.reshape(-1, 8)])
    np.testing.assert_allclose(places.ravel() * learnt["limit"], distances, atol=2e-3)
    assert score * learnt["limit"] == pytest.approx(np.sort(distances)[-3:].mean(), abs=2e-3)
