from functools import partial

import jax
import numpy as np
import pytest
from flax import nnx
from sklearn.linear_model import Ridge, lars_path

from fsl_jax.arrays import builder, named_arrays
from fsl_jax.augment import mixing
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.errors import UserError
from fsl_jax.models.encoder import Card, Encoder
from fsl_jax.solvers import crop_doubts, kept_crops, lasso_entry_points
from fsl_jax.solvers.crop_ranker import crop_problems
from fsl_jax.tasks import Setup
from fsl_jax.tasks.mask_mixup import MaskMixup
from tests.support import normal

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
PAIR = tuple(RNG.random((2, 5, 14, 14, 3), np.float32))
FOREGROUNDS, MASKS = (tuple(RNG.random((2, 5, 4, 4)) < 0.4) for _ in range(2))
RATIO = RNG.random(5, np.float32)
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


def test_m_mix_matches_a_loop_over_pixels():
    mixed = np.asarray(mixing.mask_mix(PAIR, FOREGROUNDS, MASKS, RATIO, -1.0))
    for image, row, column in np.ndindex(5, 14, 14):
        first, second = (images[image, row, column] for images in PAIR)
        salient, masked = (
            [bool(b[image, row * 4 // 14, column * 4 // 14]) for b in pair] for pair in (FOREGROUNDS, MASKS)
        )
        if any(masked):
            expected = -1 if all(masked) else second if masked[0] else first
        elif salient[0] != salient[1]:
            expected = first if salient[0] else second
        else:
            expected = RATIO[image] * first + (1 - RATIO[image]) * second
        assert np.allclose(mixed[image, row, column], expected, atol=1e-6)


def test_saliency_fuse_and_its_label():
    fused, share = mixing.saliency_fuse(PAIR, FOREGROUNDS, RATIO)
    np.testing.assert_allclose(mixing.mask_mix(PAIR, FOREGROUNDS, (np.zeros((5, 4, 4), bool),) * 2, RATIO), fused)
    ones = np.ones_like(PAIR[0])
    np.testing.assert_allclose(
        mixing.saliency_fuse((ones, 0 * ones), FOREGROUNDS, RATIO)[0].mean((1, 2, 3)), share, atol=1e-5
    )
    swapped, other_share = mixing.saliency_fuse(PAIR[::-1], FOREGROUNDS[::-1], 1 - RATIO)
    assert np.allclose(swapped, fused, atol=1e-6) and np.allclose(share + other_share, 1, atol=1e-5)
    np.testing.assert_allclose(mixing.saliency_fuse(PAIR, (FOREGROUNDS[0],) * 2, RATIO)[1], RATIO, atol=1e-5)


@pytest.mark.parametrize(("count", "hidden"), [(25, range(10, 21)), (5, [5]), (90, [30]), (0, [0])])
def test_masks_hide_an_exact_count_and_part_of_the_foreground(count, hidden):
    foreground = np.asarray(mixing.salient_blocks(np.abs(normal(200, 84, 84)), 10, 40))
    mask = np.asarray(mixing.semi_random_mask(KEY, foreground, count))
    assert set(foreground.sum((1, 2))) == {40} and set(mask.sum((1, 2))) == {count}
    assert set((mask & foreground).sum((1, 2))) == set(hidden)


def test_uneven_blocks_are_averaged_not_summed():
    np.testing.assert_allclose(mixing.block_means(np.ones((1, 84, 84), np.float32), 10), 1, atol=1e-6)


def small_task(shot=2, **parts):
    encoder = Encoder(Card("conv4", 8, {"widths": (4,)}), rngs=nnx.Rngs(0))
    setup = Setup(classes=3, episode=EpisodeShape(3, shot, 1))
    return MaskMixup(encoder, setup, grid=4, masked_blocks=4, **parts, rngs=nnx.Rngs(0))


def test_smaller_crops_train_the_encoder_but_leave_its_statistics_alone():
    encoder = Encoder(Card("resnet12", 8, {"widths": (4,)}), rngs=nnx.Rngs(0))
    options = dict(m_mix=False, saliency_fuse=False, grid=4, masked_blocks=4, crop_size=4)
    task = MaskMixup(encoder, Setup(classes=3, episode=EpisodeShape(3, 2, 1)), **options, rngs=nnx.Rngs(0))
    inputs = {"support": normal(6, 8, 8, 3), "queries": normal(3, 8, 8, 3)}

    @jax.jit
    @partial(jax.grad, has_aux=True)
    def gradient_and_statistics(arrays, crops):
        copy = builder(task)(arrays)
        return copy.features(inputs | {"crops": crops}, 1, KEY)["crops"].max(), named_arrays(copy, nnx.BatchStat)

    (gradients, first), (_, second) = (
        gradient_and_statistics(named_arrays(task), normal(18, 4, 4, 3, seed=seed)) for seed in (0, 1)
    )
    assert np.any(gradients["encoder.query.blocks.0.layers.0.conv.kernel"])
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert not any(np.array_equal(first[name], named_arrays(task)[name]) for name in first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(crop_size=4), "depend on the image size"),
        (dict(blending=0.0), "must be positive"),
        (dict(crop_area=(0.7, 0.2)), "rising"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        small_task(**options)


def test_saliency_matches_finite_differences():
    task, pixels = small_task(), np.random.default_rng(1).random((1, 8, 8, 3), np.float32)
    nudges = 1e-3 * np.eye(192, dtype=np.float32).reshape(192, 8, 8, 3)
    up, down = (-jax.nn.log_softmax(task.classifier(task.encoder(pixels + sign * nudges)))[:, 1] for sign in (1, -1))
    expected = np.sqrt(np.square((up - down) / 2e-3).reshape(8, 8, 3).mean(-1))
    assert np.median(np.abs(task.saliency(pixels, np.array([1]))[0][0] - expected)) < 0.01 * expected.mean()


@pytest.mark.parametrize(
    ("shot", "parts", "passes"),
    [
        (2, (False, False, False), [9]),
        (2, (False, False, True), [9 + 18]),
        (2, (True, False, False), [6, 9 + 6]),
        (2, (False, True, False), [6, 9 + 6]),
        (2, (True, True, True), [6, 3 + 6 + 6 + 18]),
        (1, (True, True, False), [3, 3, 3 + 3 + 3]),
    ],
)
def test_only_the_images_that_the_parts_need_pass_through_the_network(monkeypatch, shot, parts, passes):
    task = small_task(shot, **dict(zip(("m_mix", "saliency_fuse", "crop_selection"), parts, strict=True)))
    seen, normalise, count = [], Encoder.normalise, 3 * (shot + 1)
    monkeypatch.setattr(Encoder, "normalise", lambda self, pixels: seen.append(len(pixels)) or normalise(self, pixels))
    batch = {"images": np.zeros((count, 8, 8, 3), np.uint8), "labels": np.arange(count) // (shot + 1)}
    jax.eval_shape(lambda task, batch: task.loss(batch, KEY), task, batch)
    assert seen == passes
