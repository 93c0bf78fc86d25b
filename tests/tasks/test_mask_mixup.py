from functools import partial

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import stats

from fsl_jax.arrays import builder, named_arrays
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.errors import UserError
from fsl_jax.models.encoder import Encoder
from fsl_jax.tasks import Setup
from fsl_jax.tasks.mask_mixup import MaskMixup
from fsl_jax.tasks.mask_mixup.inputs import Groups
from tests.support import new_encoder, normal

KEY = jax.random.key(0)


def small_task(shot=2, **parts):
    encoder = new_encoder("conv4", 8, widths=(4,))
    setup = Setup(classes=3, episode=EpisodeShape(3, shot, 1))
    return MaskMixup(encoder, setup, grid=4, masked_blocks=4, **parts, rngs=nnx.Rngs(0))


def test_smaller_crops_train_the_encoder_but_leave_its_statistics_alone():
    encoder = new_encoder("resnet12", 8, widths=(4,))
    options = dict(m_mix=False, saliency_fuse=False, grid=4, masked_blocks=4, crop_size=4)
    task = MaskMixup(encoder, Setup(classes=3, episode=EpisodeShape(3, 2, 1)), **options, rngs=nnx.Rngs(0))
    images = Groups(normal(6, 8, 8, 3), None, None, normal(3, 8, 8, 3), None)

    @jax.jit
    @partial(jax.grad, has_aux=True)
    def gradient_and_statistics(arrays, crops):
        copy = builder(task)(arrays)
        return copy.features(images._replace(crops=crops), KEY).crops.max(), named_arrays(copy, nnx.BatchStat)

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


@pytest.mark.parametrize("blending", [0.3, 1.0, 4.0])
def test_ratios_are_the_larger_share_of_a_beta_draw(blending):
    ratios = np.asarray(small_task(blending=blending)._ratios(KEY, 2000))
    assert stats.kstest(ratios, lambda x: 2 * stats.beta.cdf(x, blending, blending) - 1).statistic < 0.04


@pytest.mark.usefixtures("full_precision")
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


@pytest.mark.parametrize(("fusion", "is_flat"), [("mixup", True), ("cutmix", False)])
def test_the_plain_fusions_need_no_saliency_and_label_what_they_mix(fusion, is_flat):
    task, labels = small_task(m_mix=False, crop_selection=False, fusion=fusion), np.arange(18) // 3 % 3
    # Each class is one primary colour, so an image's mean colour is its label.
    images = np.broadcast_to(np.eye(3, dtype=np.float32)[labels, None, None], (18, 8, 8, 3))
    inputs = jax.jit(MaskMixup.inputs)(task, {"images": images, "labels": labels}, KEY)
    fused, targets = map(np.asarray, inputs.fused)
    assert inputs.salience is None and (targets.max(1) < 0.99).any()
    assert np.allclose(fused.mean((1, 2)), targets, atol=1e-5) and (fused.std((1, 2)).max() < 1e-5) == is_flat
