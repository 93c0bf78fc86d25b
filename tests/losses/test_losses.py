import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from fsl_jax import UserError, losses
from tests.support import normal, relative_error


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def nt_xent_reference(first, second):
    z = unit(np.concatenate([first, second]))
    scores = z @ z.T / 0.1
    return np.mean([logsumexp(np.delete(row, i)) - row[(i + len(first)) % len(z)] for i, row in enumerate(scores)])


def barlow_reference(first, second):
    correlation = np.corrcoef(first.T, second.T)[: first.shape[1], first.shape[1] :]
    on = np.diag(correlation)
    return ((1 - on) ** 2).sum() + 0.0051 * ((correlation - np.diag(on)) ** 2).sum()


def cosine(predictions, targets):
    return [(unit(predictions[:, view]) * unit(targets[:, 1 - view])).sum(-1).mean() for view in (0, 1)]


@pytest.mark.parametrize(
    ("ours", "reference", "shape", "moved"),
    [
        (losses.nt_xent, nt_xent_reference, (6, 5), 2),
        (losses.nt_xent, nt_xent_reference, (300, 8), 2),  # Several blocks, the last one partial.
        (losses.barlow_twins, barlow_reference, (32, 8), 2),
        (losses.barlow_twins, barlow_reference, (8, 64), 2),  # The Gram form.
        (losses.byol, lambda p, t: sum(2 - 2 * value for value in cosine(p, t)), (6, 2, 5), 1),
        (losses.simsiam, lambda p, t: -np.mean(cosine(p, t)), (6, 2, 5), 1),
    ],
)
def test_value_and_gradient_match_float64(ours, reference, shape, moved):
    inputs = np.stack([normal(*shape), normal(*shape) + normal(*shape, seed=1)])
    value, gradients = jax.jit(jax.value_and_grad(ours, (0, 1)))(*inputs)
    assert value == pytest.approx(reference(*inputs.astype(float)), rel=1e-4)
    for seed in range(2, 5):
        direction = normal(*inputs.shape, seed=seed).astype(float)
        direction[moved:] = 0
        slope = (reference(*inputs + 1e-5 * direction) - reference(*inputs - 1e-5 * direction)) / 2e-5
        assert (np.stack(gradients) * direction).sum() == pytest.approx(slope, rel=2e-3, abs=1e-5)
    assert moved == 2 or not np.any(gradients[1])


def test_identical_embeddings_give_the_log_of_the_negatives():
    same = np.ones((7, 4), np.float32)
    assert losses.nt_xent(same, same) == pytest.approx(np.log(13), rel=1e-5)


def test_nt_xent_survives_a_low_temperature():
    assert np.isfinite(jax.grad(losses.nt_xent)(normal(8, 64), normal(8, 64, seed=1), 0.002)).all()


def test_nt_xent_never_holds_the_whole_matrix():
    shape = jax.ShapeDtypeStruct((4096, 32), np.float32)
    memory = jax.jit(jax.grad(losses.nt_xent)).lower(shape, shape).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 8192**2 * 4 / 8


def test_barlow_twins_ignores_shifts_and_scales():
    first, second = normal(16, 6), normal(16, 6, seed=1)
    moved = losses.barlow_twins(first * np.arange(1, 7, dtype=np.float32) + 50, second)
    assert moved == pytest.approx(float(losses.barlow_twins(first, second)), rel=1e-3)


@pytest.mark.parametrize(
    ("distance", "metric", "offset"),
    [("euclidean",) * 2 + (0,), ("squared", "sqeuclidean", 0), ("cosine", "cosine", 1)],
)
def test_prototype_logits_match_cdist(distance, metric, offset):
    support, queries = normal(4, 3, 8) + 5, normal(10, 8) + 5
    expected = offset - cdist(queries, support.mean(1), metric)
    assert relative_error(losses.prototype_logits(support, queries, distance), expected) < 1e-5


POSITIVE = np.arange(6) // 2 == np.arange(3)[:, None]
SHAPES = {
    "nt_xent": (losses.nt_xent, (6, 4), (6, 4)),
    "barlow_twins": (losses.barlow_twins, (6, 4), (6, 4)),
    "byol": (losses.byol, (6, 2, 4), (6, 2, 4)),
    "simsiam": (losses.simsiam, (6, 2, 4), (6, 2, 4)),
    "euclidean": (losses.prototype_logits, (3, 1, 4), (3, 4)),
    "cosine": (lambda *pair: losses.prototype_logits(*pair, "cosine"), (3, 1, 4), (3, 4)),
    "info_nce": (lambda *pair: losses.episodic_info_nce(*pair, POSITIVE), (6, 4), (3, 4)),
}


@pytest.mark.parametrize("name", SHAPES)
def test_float16_with_a_zero_row_and_a_large_one_gives_float32s_value_and_gradient(name):
    loss, *shapes = SHAPES[name]
    first, second = (normal(*shape, seed=seed).astype(np.float16) for seed, shape in enumerate(shapes))
    first[0], second[0], first[1] = 0, 0, 300 * first[1]
    both = jax.jit(jax.value_and_grad(lambda *pair: loss(*pair).sum(), (0, 1)))
    narrow, wide = both(first, second), both(first.astype(np.float32), second.astype(np.float32))
    for found, expected in zip(jax.tree.leaves(narrow), jax.tree.leaves(wide), strict=True):
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("name", SHAPES)
def test_shapes_that_would_broadcast_are_refused(name):
    loss, *shapes = SHAPES[name]
    first, second = (normal(*shape) for shape in shapes)
    wrong = [(first, second[..., :1]), (first, second[0]), (first[None], second[None]), (first[:0], second[:0])]
    for pair in wrong + [(first, second[:1])] * (name not in ("euclidean", "cosine")):
        with pytest.raises(UserError, match="but was given"):
            loss(*pair)


def test_the_gradient_is_finite_at_zero_distance():
    support = normal(3, 1, 4)
    assert np.isfinite(jax.grad(lambda queries: losses.prototype_logits(support, queries).sum())(support[:, 0])).all()


def test_episodic_info_nce_sums_positives_inside_the_logarithm():
    support, queries = normal(6, 4), normal(3, 4)
    positive = np.arange(6) // 2 == np.arange(3)[:, None]
    weights = np.exp(7 * unit(queries) @ unit(support).T)
    expected = -np.log((weights * positive).sum(1) / weights.sum(1))
    np.testing.assert_allclose(losses.episodic_info_nce(support, queries, positive), expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(losses.episodic_info_nce(np.ones((6, 4)), queries, positive), np.log(3), rtol=1e-5)


@pytest.mark.peers
@pytest.mark.parametrize("name", ["nt_xent", "barlow_twins"])
def test_value_and_gradient_match_lightly(name):
    import torch
    from lightly.loss import BarlowTwinsLoss, NTXentLoss

    pair = torch.tensor(normal(2, 32, 48), requires_grad=True)
    expected = {"nt_xent": NTXentLoss(0.1), "barlow_twins": BarlowTwinsLoss(0.0051)}[name](*pair)
    value, gradients = jax.value_and_grad(getattr(losses, name), (0, 1))(*pair.detach().numpy())
    assert value == pytest.approx(expected.item(), rel=1e-4)
    assert relative_error(np.stack(gradients), torch.autograd.grad(expected, pair)[0].numpy()) < 1e-4
