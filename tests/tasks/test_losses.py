"""Each episodic task's loss, against NumPy on the features that it computed."""

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp

from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.solvers import crop_doubts
from fsl_jax.tasks import Setup, Task
from fsl_jax.tasks.mask_mixup import MaskMixup
from fsl_jax.tasks.prototypical import Prototypical
from tests.support import new_encoder, normal

KEY, SETUP = jax.random.key(0), Setup(classes=3, episode=EpisodeShape(3, 2, 1))
BATCH = {"images": np.random.default_rng(0).integers(0, 256, (9, 8, 8, 3), np.uint8), "labels": np.arange(9) // 3}


def entropies(logits, labels):
    return -log_softmax(np.asarray(logits), -1)[np.arange(len(labels)), labels]


def test_the_prototypical_loss(monkeypatch):
    features = normal(3, 3, 5)
    monkeypatch.setattr(Task, "encode", lambda *_: features.reshape(9, 5))
    task = Prototypical(new_encoder("conv4", 8, widths=(4,)), SETUP, scale=2.0, rngs=nnx.Rngs(0))
    expected = entropies(-2 * cdist(features[:, 2], features[:, :2].mean(1)), np.arange(3)).mean()
    assert jax.jit(Prototypical.loss)(task, BATCH, KEY)[0] == pytest.approx(expected, rel=1e-5)


def test_the_mask_mixup_loss_with_all_its_parts():
    task = MaskMixup(new_encoder("conv4", 8, widths=(4,)), SETUP, grid=4, masked_blocks=4, rngs=nnx.Rngs(0))

    @jax.jit
    def run(task):
        input_key, pass_key = jax.random.split(KEY)
        copy = nnx.clone(task)
        inputs = copy.inputs(BATCH, input_key)
        features = copy.features(inputs.groups(), pass_key)
        doubts, _ = copy.for_each_episode(crop_doubts, inputs, features)
        return task.loss(BATCH, KEY)[0], inputs.fused.targets, jax.tree.map(lambda x: x[0], (features, doubts))

    loss, targets, (features, doubts) = jax.device_get(run(task))
    logits = jax.tree.map(lambda x: x @ np.asarray(task.classifier.kernel[...]), features)
    kept = np.sort(np.argsort(doubts, 1, stable=True)[:, 1:-1] + 6 * np.arange(3)[:, None], None)
    supports = (
        entropies(logits.mixed, np.arange(6) // 2).mean() - (targets * log_softmax(logits.fused, 1)).sum(1).mean()
    )
    queries = entropies(logits.queries, np.arange(3)).mean() + entropies(logits.crops[kept], kept // 6).mean()
    scores = 7 * (1 - cdist(features.crops[kept], features.mixed, "cosine"))
    contrast = logsumexp(scores, 1) - logsumexp(scores, 1, b=kept[:, None] // 6 == np.arange(6) // 2)
    assert loss == pytest.approx((supports + queries) / 2 + 0.5 * contrast.mean(), rel=1e-4)
