from functools import partial

import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from benchmarks.rows import HEAD_SETTINGS, HEADS_WITH_PEERS, clustered_features
from fsl_jax import UserError
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.fewshot.embedding import Features
from fsl_jax.fewshot.episodes import draw_episodes
from fsl_jax.fewshot.intervals import mean_and_interval
from fsl_jax.fewshot.scoring import Scorer
from fsl_jax.heads import HEADS, Head
from fsl_jax.heads.base import tried
from fsl_jax.heads.transport import sinkhorn
from tests.support import normal

FEATURES, LABELS = clustered_features()
ON_VECTORS = [name for name in HEADS if name != "adaptive"]
BOTH = Features(FEATURES, FEATURES)
SUPPORT, QUERIES, TARGETS = (
    normal(9, 6) + 3,
    normal(30, 6) + 3,
    np.eye(3, dtype=np.float32)[[0, 0, 0, 0, 1, 1, 1, 1, 2]],
)


def score(features, episodes, name):
    return Scorer(features).score(episodes, name)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_prototype_and_ridge_match_scikit_learn():
    nearest = NearestCentroid().fit(SUPPORT, TARGETS.argmax(1)).predict(QUERIES)
    np.testing.assert_array_equal(HEADS["prototype"](SUPPORT, TARGETS, QUERIES).argmax(1), nearest)
    fitted = Ridge(1.0, fit_intercept=False).fit(normalize(SUPPORT), TARGETS).predict(normalize(QUERIES))
    np.testing.assert_allclose(HEADS["ridge"](SUPPORT, TARGETS, QUERIES), fitted, atol=1e-5)


@pytest.mark.parametrize("name", ON_VECTORS)
def test_a_head_is_labelled_transductive_exactly_when_other_queries_matter(name):
    head = jax.jit(HEADS[name])
    among_others = [
        head(SUPPORT, TARGETS, np.concatenate([QUERIES[:1], others])) for others in (QUERIES[1:], -QUERIES[1:])
    ]
    assert np.allclose(among_others[0][0], among_others[1][0], atol=1e-5) == (not HEADS[name].transductive)


@pytest.mark.parametrize("name", ON_VECTORS)
def test_every_head_is_about_as_good_as_the_nearest_mean_or_better(name):
    episodes = draw_episodes(LABELS, EpisodeShape(5, 1, 15), 40, 0)
    summary = score(BOTH, episodes, name).summary()
    gain = summary["accuracy"] - score(BOTH, episodes, "prototype").summary()["accuracy"]
    assert gain > (3 if name in ("soft_k_means", "bd_cspn", "pt_map", "sot") else -3)
    assert summary["transductive"] == HEADS[name].transductive


@pytest.mark.parametrize("name", ON_VECTORS)
def test_a_head_refuses_shapes_that_do_not_fit(name):
    support, targets, queries = normal(4, 6), np.eye(2).repeat(2, 0), normal(5, 6)
    for wrong in (
        (support, targets.argmax(1), queries),
        (support, targets[:1], queries),
        (support, targets, queries[0]),
        (support, targets, queries[:, :1]),
    ):
        with pytest.raises(UserError, match=rf"{name} needs support \(s, d\), targets \(s, way\), queries \(q, d\)"):
            HEADS[name](*wrong)


@pytest.mark.parametrize("name", ["prototype", "simpleshot", "soft_k_means", "bd_cspn"])
def test_a_plain_function_is_found_to_have_the_traits_that_it_would_declare(name):
    found, declared = tried(HEADS[name].function), HEADS[name]
    assert (found.transductive, found.needs_centre) == (declared.transductive, declared.needs_centre)


def test_a_head_that_needs_a_centre_is_given_the_training_classes_or_else_the_supports():
    head = Head(lambda support, targets, queries, centre: centre, needs_centre=True)
    np.testing.assert_array_equal(head.episode(SUPPORT, TARGETS, QUERIES, QUERIES[0]), QUERIES[0])
    np.testing.assert_array_equal(head.episode(SUPPORT, TARGETS, QUERIES), SUPPORT.mean(0))


def test_sinkhorn_fills_the_columns_equally():
    np.testing.assert_allclose(
        jax.nn.softmax(sinkhorn(normal(12, 3), np.zeros(3, np.float32), 50)[0]).sum(0), 4, rtol=1e-4
    )


def test_unbalanced_queries_vary_by_class_and_cost_pt_map():
    balanced, unbalanced = (draw_episodes(LABELS, EpisodeShape(5, 1, 15), 200, 0, imbalance) for imbalance in (0, 0.5))
    counts = np.array([np.bincount(answers, minlength=5) for answers in unbalanced.answers])
    # The Dirichlet-multinomial's deviation, at concentration 2.
    assert counts.std() == pytest.approx(np.sqrt(75 * 0.2 * 0.8 * 85 / 11), rel=0.1)
    np.testing.assert_array_equal(
        LABELS[unbalanced.queries], np.take_along_axis(LABELS[unbalanced.support], unbalanced.answers, 1)
    )
    assert score(BOTH, unbalanced, "pt_map").accuracies.mean() < score(BOTH, balanced, "pt_map").accuracies.mean() - 10


def test_scores_equal_a_loop_over_episodes_and_send_each_role_through_its_features():
    episodes, queries = draw_episodes(LABELS, EpisodeShape(4, 2, 3), 30, 1), np.roll(FEATURES, 1, 0)
    for row, predicted in enumerate(score(Features(FEATURES, queries), episodes, "prototype").predictions):
        means = FEATURES[episodes.support[row]].reshape(4, 2, -1).mean(1)
        np.testing.assert_array_equal(
            predicted, np.linalg.norm(queries[episodes.queries[row], None] - means, axis=-1).argmin(1)
        )


def test_the_interval_is_1_96_standard_errors():
    assert mean_and_interval(np.array([40.0, 60.0, 50.0, 50.0])) == (
        50,
        pytest.approx(1.96 * np.sqrt(200 / 3) / 2, abs=1e-3),
    )


@pytest.mark.peers
@pytest.mark.parametrize("shot", [1, 5])
@pytest.mark.parametrize("name", HEADS_WITH_PEERS)
def test_predictions_agree_with_easyfsl(name, shot):
    import torch

    from benchmarks.peers.operations import easyfsl_head

    episodes, labels = draw_episodes(LABELS, EpisodeShape(5, shot, 15), 12, 0), np.repeat(np.arange(5), shot)
    peer, settings = easyfsl_head(name, 768), HEAD_SETTINGS.get(name, {})
    if name == "simpleshot":
        peer.feature_centering, settings = torch.tensor(FEATURES.mean(0)), {"centre": FEATURES.mean(0)}
    # In float32, easyfsl's transport kernel underflows on these features, and it loses three points.
    dtype = torch.float64 if name == "pt_map" else torch.float32
    ours, agreed = jax.jit(partial(HEADS[name], **settings)), []
    for support, queries in zip(FEATURES[episodes.support], FEATURES[episodes.queries], strict=True):
        peer.process_support_set(torch.tensor(support, dtype=dtype), torch.tensor(labels))
        agreed.append(
            peer(torch.tensor(queries, dtype=dtype)).argmax(1).numpy()
            == ours(support, np.eye(5)[labels], queries).argmax(1)
        )
    assert np.mean(agreed) >= 0.99
