"""That both sides of the benchmarks do the same work. Nothing here is timed."""

import dataclasses

import numpy as np
import pytest
from flax import nnx

from benchmarks import settings
from benchmarks.rows import ACCELERATOR_ROWS, ROWS
from fsl_jax.arrays import named_arrays
from fsl_jax.solvers import crop_doubts
from tests.support import normal

pytestmark = pytest.mark.peers
SMALL = {
    "loop_conv4_32": {"train.episode.way": 3},
    "loop_resnet12_32": {"train.episode.way": 3, "model.options.widths": (4, 8)},
    "loop_barlow": {"train.batch_size": 4, "model.options.widths": (4, 8)},
    "step_mask_mixup": {"train.episode.way": 3, "model.options.widths": (4, 8)},
    "loop_dual_mini": {"episodes.episode.queries": 1, "model.options.widths": (8,) * 4, "model.image_size": 32},
}


@pytest.mark.parametrize("name", SMALL)
def test_a_peer_trains_as_many_parameters_on_as_many_images(name, monkeypatch):
    from benchmarks import rows
    from benchmarks.peers import methods

    monkeypatch.setenv("BENCHMARK_WORKERS", "0")
    recipe = settings.resolved((ROWS | ACCELERATOR_ROWS)[name], SMALL[name])["recipe"]
    method, task = methods.METHODS[recipe["stage"]["task"]](recipe), settings.training_parts(*recipe["source"])[1]
    batch = next(methods.batches(recipe, *rows.training_images(recipe["size"])))
    assert methods.take_step(method, methods.optimizer_for(method, recipe["stage"]["optimizer"]), batch).isfinite()

    trained = sum(parameter.grad.numel() for parameter in method.parameters())
    # lightly's projector ends in a bias.
    assert 0 <= trained - sum(array.size for array in named_arrays(task, nnx.Param).values()) <= 512
    assert recipe["images"] == (batch[1].numel() + batch[3].numel() if task.episodic else len(batch[1]))
    assert dataclasses.asdict(task.setup.policy) == recipe["stage"]["augment"]


def test_the_peer_ranks_crops_as_we_do():
    import torch

    from benchmarks.peers.mask_mixup import MaskMixup

    peer = MaskMixup(settings.resolved(ROWS["step_mask_mixup"], SMALL["step_mask_mixup"])["recipe"])
    support, crops = normal(6, 20), normal(3, 6, 20)
    expected = crop_doubts(support, np.arange(6) // 2, crops, np.arange(3), 3)[0]
    # scikit-learn divides the penalty by the number of rows.
    np.testing.assert_allclose(
        6 * peer.doubts(torch.tensor(support), torch.tensor(crops).flatten(0, 1)), expected, 1e-3
    )
