import jax
import numpy as np
import pytest

from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.fewshot import gram, scoring
from fsl_jax.fewshot.embedding import Features
from fsl_jax.fewshot.episodes import PADDING, draw_episodes, draw_varied_episodes
from fsl_jax.fewshot.scoring import Scorer
from fsl_jax.heads import HEADS
from tests.support import normal

BY_PRODUCTS = [name for name, head in HEADS.items() if head.needs_only_products]


@pytest.mark.parametrize(("shot", "width", "offset"), [(1, 40, 0), (4, 6, 30)])
@pytest.mark.parametrize("name", BY_PRODUCTS)
def test_inner_products_give_the_answers_that_features_do(name, shot, width, offset, monkeypatch):
    labels = np.arange(90) % 6
    features = normal(6, width)[labels] + 1.5 * normal(90, width) + offset
    features[6] = features[0]
    both, episodes = (
        Features(features, features, features.mean(0) + 1),
        draw_episodes(labels, EpisodeShape(3, shot, 5), 80, 0),
    )
    expected = Scorer(both).score(episodes, name).predictions
    monkeypatch.setattr(scoring, "gram_pays", lambda *_: True), monkeypatch.setattr(gram, "BLOCK", 32)
    assert (Scorer(both).score(episodes, name).predictions == expected).mean() > 0.998


def test_varied_episodes_keep_meta_datasets_rules():
    sizes = np.random.default_rng(0).integers(6, 300, 70)
    labels = np.repeat(np.arange(70), sizes)
    episodes, ways, totals = draw_varied_episodes(labels, 300, 0), [], []
    for rows in zip(episodes.support, episodes.queries, episodes.answers, episodes.classes, strict=True):
        support, queries, answers, classes = (row[row != PADDING] for row in rows)
        assert len({*support, *queries}) == len(support) + len(queries) and set(labels[support]) == set(classes)
        assert (classes[answers] == labels[queries]).all()
        assert set(np.bincount(answers)) == {min(10, sizes[classes].min() // 2)}
        ways.append(len(classes)), totals.append(len(support))
    assert (min(ways), max(ways)) == (5, 50) and 490 < max(totals) <= 500 and min(totals) < 50


@pytest.mark.parametrize("name", [*BY_PRODUCTS, "calibrated_ridge"])
def test_a_varied_episode_is_scored_as_it_would_be_alone(name):
    labels = np.repeat(np.arange(5), [4, 6, 9, 12, 20])
    features = normal(5, 8)[labels] + normal(len(labels), 8)
    episodes = draw_varied_episodes(labels, 1, 0)
    (support,), (queries,), (classes,) = episodes.support, episodes.queries, episodes.classes
    logits = jax.jit(HEADS[name])(features[support], 1.0 * (labels[support, None] == classes), features[queries])
    assert Scorer(Features(features, features)).score(episodes, name).predictions.tolist() == [
        logits.argmax(1).tolist()
    ]


def test_the_interval_for_new_data_holds_the_mean_over_other_classes_and_that_over_episodes_does_not():
    labels = np.arange(10 * 20) % 10
    episodes, entries = draw_episodes(labels, EpisodeShape(5, 1, 5), 500, 0), []
    for seed in range(100):
        features = normal(10, 8, seed=seed)[labels] + 0.8 * normal(len(labels), 8, seed=seed)
        entries.append(Scorer(Features(features, features)).score(episodes, "prototype").summary())
    accuracies, narrow, wide = (
        np.array([entry[key] for entry in entries]) for key in ("accuracy", "ci95", "new_data_ci95")
    )
    errors = np.abs(accuracies - accuracies.mean())
    assert (errors < narrow).mean() < 0.5 and (errors < wide).mean() >= 0.88 and wide.mean() < 3.5 * accuracies.std()
