import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge, lars_path

from fsl_jax.solvers import crop_doubts, kept_crops, lasso_entry_points
from fsl_jax.solvers.crop_ranker import crop_problems
from tests.support import normal

doubts_of = jax.jit(crop_doubts, static_argnums=4)


def test_the_path_matches_scikit_learn_on_correlated_problems():
    rng = np.random.default_rng(0)
    designs = rng.normal(size=(1000, 10, 6)) + 1.5 * rng.normal(size=(1000, 10, 1))
    targets = rng.normal(size=(1000, 10))
    grams, correlations = designs.mT @ designs, np.einsum("pij,pi->pj", designs, targets)
    entries, finished = jax.device_get(jax.jit(jax.vmap(lasso_entry_points))(grams, correlations))
    drops = 0
    for design, target, found in zip(designs, targets, entries, strict=True):
        alphas, _, path = lars_path(design, 1e4 * target, method="lasso")
        active = np.abs(path) > 1e-7
        expected = np.where(active.any(1), alphas[active.argmax(1) - 1], 0) * len(design) / 1e4
        assert np.abs(found - expected).max() < 1e-4 * expected.max()
        drops += (active[:, :-1] & ~active[:, 1:]).any()
    assert finished.all() and drops > 200


@pytest.mark.parametrize(
    ("gram", "correlations", "entries"),
    [
        ([[2, 1, 0], [1, 2, 1], [0, 1, 2]], [3, 1, -2], [3, 0.5, 2]),
        (np.eye(3), [1, -2, 2], [1, 2, 2]),
        (np.eye(3), [0] * 3, [0] * 3),
    ],
)
def test_known_paths(gram, correlations, entries):
    found, finished = lasso_entry_points(np.array(gram, np.float32), np.array(correlations, np.float32))
    assert finished and np.allclose(found, entries, atol=1e-6)


@pytest.fixture
def episode():
    """Three classes, and six queries whose last crop shows no class."""
    centres, labels = normal(3, 96), np.arange(6) // 2
    crops = centres[labels, None] + 0.4 * normal(6, 5, 96)
    crops[:, -1] = normal(6, 96, seed=1)
    return centres + 0.4 * normal(3, 96, seed=2), np.arange(3), crops, labels, 3


def test_a_crops_problem_is_the_ridge_regression_without_its_query(episode):
    support, _, crops, labels, _ = episode
    rows = np.concatenate([support, crops.reshape(-1, 96)]).astype(float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows = (rows - rows.mean(0)) / np.sqrt(rows.var(0).sum())
    targets, own = np.eye(3)[[0, 1, 2, *np.repeat(labels, 5)]] - 1 / 3, np.arange(8, 13)
    others = Ridge(1.0, fit_intercept=False).fit(np.delete(rows, own, 0), np.delete(targets, own, 0))
    grams, correlations = crop_problems(*episode)
    np.testing.assert_allclose(
        np.linalg.solve(grams[1], correlations[1].T), targets[own] - others.predict(rows[own]), atol=1e-4
    )


def test_background_crops_rank_last_whatever_their_order_or_the_features_axes(episode):
    support, support_labels, crops, labels, way = episode
    doubts = np.asarray(doubts_of(*episode)[0])
    assert (doubts.argmax(1) == 4).all()
    turn = 3 * np.linalg.qr(normal(96, 96))[0]
    moved = doubts_of(support @ turn, 2 - support_labels, crops[:, ::-1] @ turn, 2 - labels, way)[0]
    np.testing.assert_allclose(moved[:, ::-1], doubts, atol=1e-4)


def test_duplicate_crops_and_zero_features_give_finite_equal_scores(episode):
    support, support_labels, crops, labels, way = episode
    for scale in (1, 0):
        doubts, finished = doubts_of(scale * support, support_labels, scale * crops[:, [0] * 5], labels, way)
        assert finished.all() and np.isfinite(doubts).all() and np.ptp(doubts, axis=1).max() < 1e-4


def test_each_end_drops_its_own_count():
    assert kept_crops(np.array([0.3, 0.1, 0.9, 0.3, 0.5]), 1, 2).tolist() == [True, False, False, True, False]
    assert kept_crops(np.zeros(4), 0, 1).tolist() == [True, True, True, False]
