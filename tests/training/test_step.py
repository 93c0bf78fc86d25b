"""The step on one device and on several, and with micro-batches."""

import re
from functools import partial

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from fsl_jax.arrays import builder, named_arrays
from fsl_jax.errors import UserError
from fsl_jax.ops import traced_for
from fsl_jax.recipe import recipe, stage
from fsl_jax.recipe.experiment import abstract_tasks
from fsl_jax.recipe.stages import Stage
from fsl_jax.sharding import data_mesh
from fsl_jax.training.costs import costs_of
from fsl_jax.training.step import Program
from tests.support import blank_encoder, new_encoder, normal

pytestmark = pytest.mark.usefixtures("full_precision")
CONV = partial(new_encoder, "conv4", 8, widths=(16, 16))
CONVNEXT = partial(new_encoder, "convnext", 8, depths=(1,), widths=(8,))
VIT = partial(new_encoder, "vit", 8, width=8, depth=1, heads=2, patch=4, grid=3)
VIEWS = dict(crop_area=0.5, flip=0.5)
EVERY_VIEW = VIEWS | dict.fromkeys(["rotate", "jitter", "grey", "blur", "noise", "cutout", "jigsaw", "patch_swap"], 0.5)
EPISODE = dict(way=4, shot=2, queries=2)
CASES = {
    "simclr": (CONV, "simclr", dict(batch_size=16, method=dict(projector=(12, 6)), augment=EVERY_VIEW)),
    "barlow": (CONV, "barlow_twins", dict(batch_size=16, method=dict(projector=(12, 24)), augment=VIEWS)),
    "byol": (CONV, "byol", dict(batch_size=16, method=dict(projector=(12, 6), predictor=12), augment=VIEWS)),
    "simsiam": (CONV, "simsiam", dict(batch_size=16, method=dict(projector=(12, 6), predictor=12), augment=VIEWS)),
    "supervised": (VIT, "supervised", dict(batch_size=16)),
    "prototypical": (CONV, "prototypical", dict(batch_size=1, episode=EPISODE)),
    "dual": (CONVNEXT, "prototypical", dict(batch_size=1, episode=dict(way=3, shot=1, queries=3), support_depths=(2,))),
    "distil": (CONVNEXT, "distil", dict(batch_size=16, support_depths=(2,))),
    "mask_mixup": (CONV, "mask_mixup", dict(batch_size=4, episode=EPISODE, method=dict(grid=3, masked_blocks=2))),
}


def one_step(make_encoder, task, settings, devices, rows=slice(None), poison=False):
    """With momentum starting from zero, the optimiser's state after one step is the gradient."""
    built = Stage(
        recipe(train=stage(task, steps=10, optimizer=dict(name="sgd", learning_rate=0.1), **settings)), "train"
    )
    task, mesh = built.task(make_encoder(), 4), data_mesh(devices)
    program, arrays = Program(task, built.optimizer, 10, mesh), named_arrays(task)
    # Layer scales start near zero and twin towers equal, either of which would leave gradients with nothing to show.
    arrays |= {
        name: array + 0.1 * normal(*array.shape, seed=len(name)) + (np.nan if poison else 0)
        for name, array in named_arrays(task, nnx.Param).items()
    }
    count = built.images_per_step
    images = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    batch = {"images": images[rows], "labels": (np.arange(count, dtype=np.int32) // 4 % 4)[rows]}
    arguments = (
        program.initial_state(builder(task)(arrays), jax.random.key(0)),
        batch,
        np.zeros(mesh.size, np.int32),
    )
    compiled = program.step.lower(*arguments).compile()
    state, metrics, _ = compiled(*arguments)
    assert all(array.is_deleted() for array in arguments[0].params.values())
    return dict(
        loss=metrics["loss"],
        gradients=optax.tree.get(state.optimizer, "trace"),
        state=state,
        before=arrays,
        program=compiled,
    )


def assert_close(found, expected, tolerance):
    scale = max((np.abs(array).max() for array in expected.values()), default=0)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=tolerance * scale, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_devices_gives_the_same_step(case, all_devices):
    count = 8 if case in ("mask_mixup", "barlow") else 4
    alone, shared = (one_step(*CASES[case], all_devices[:devices]) for devices in (1, count))
    assert float(shared["loss"]) == pytest.approx(float(alone["loss"]), rel=2e-5)
    assert max(np.abs(gradient).max() for gradient in alone["gradients"].values()) > 1e-4
    assert_close(shared["gradients"], alone["gradients"], 1e-4)
    assert_close(shared["state"].buffers, alone["state"].buffers, 1e-5)
    if case in ("simclr", "barlow", "byol", "simsiam"):
        collectives = costs_of(shared["program"].as_text()).collectives
        moved = [shape for step in collectives if step.kind != "all-reduce" for shape, _ in step.results]
        assert all(np.prod(shape) <= 32 * 24 for shape in moved), "only embeddings may cross devices"


@pytest.mark.parametrize(
    ("make_encoder", "task", "settings", "count"),
    [
        (CONVNEXT, "barlow_twins", dict(batch_size=8, method=dict(projector=(24, 24)), augment=VIEWS), 8),
        (CONVNEXT, "simclr", dict(batch_size=8, method=dict(projector=(24, 8)), augment=VIEWS), 4),
        (partial(new_encoder, "resnet12", 7, widths=(8, 8)), *CASES["mask_mixup"][1:], 4),
    ],
)
def test_a_gpus_program_with_split_weights_takes_the_cpus_step(
    make_encoder, task, settings, count, all_devices, monkeypatch
):
    alone = one_step(make_encoder, task, settings, all_devices[:1])
    monkeypatch.setattr("fsl_jax.ops.weights.SMALLEST_SPLIT", 64)
    with traced_for("gpu"):
        shared = one_step(make_encoder, task, settings, all_devices[:count])
    assert sum(not gradient.is_fully_replicated for gradient in shared["gradients"].values()) >= 4
    assert float(shared["loss"]) == pytest.approx(float(alone["loss"]), rel=2e-5)
    assert_close(shared["gradients"], alone["gradients"], 1e-4)
    assert_close(shared["state"].buffers, alone["state"].buffers, 1e-5)


@pytest.mark.parametrize("case", ["simclr", "barlow"])
def test_control_the_mean_of_per_shard_losses_is_another_loss(case, all_devices):
    card, task, settings = CASES[case]
    settings = settings | {"augment": {}}
    whole = one_step(card, task, settings, all_devices[:1])["loss"]
    shards = [
        one_step(card, task, settings, all_devices[:1], slice(start, start + 4))["loss"] for start in (0, 4, 8, 12)
    ]
    assert abs(np.mean(shards) / whole - 1) > 0.1


@pytest.mark.parametrize("case", ["simclr", "barlow"])
def test_micro_batches_give_the_whole_batchs_gradient(case, all_devices):
    _, task, settings = CASES[case]
    whole, parts = (
        one_step(CONVNEXT, task, settings | {"augment": VIEWS, "micro_batches": n}, all_devices[:2]) for n in (1, 4)
    )
    assert_close(parts["gradients"], whole["gradients"], 1e-5)


def test_micro_batches_are_refused_with_batch_norm(all_devices):
    with pytest.raises(UserError, match="has batch norm"):
        one_step(CONV, "simclr", dict(batch_size=16, micro_batches=2), all_devices[:1])


def test_a_non_finite_step_is_counted_and_changes_nothing(all_devices):
    step = one_step(*CASES["prototypical"], all_devices[:1], poison=True)
    assert (step["state"].step, step["state"].skipped) == (1, 1)
    assert_close(step["state"].buffers, {name: step["before"][name] for name in step["state"].buffers}, 0)
    assert not any(np.any(gradient) for gradient in step["gradients"].values())


def test_byols_target_follows_the_online_network_and_has_no_gradient(all_devices):
    step, name = one_step(*CASES["byol"], all_devices[:1]), "encoder.query.blocks.0.conv.kernel"
    expected = 0.99 * step["before"][f"target_{name}"] + 0.01 * step["state"].params[name]
    np.testing.assert_allclose(step["state"].buffers[f"target_{name}"], expected, atol=1e-6)
    assert not any(name.startswith("target_") for name in step["gradients"])


def test_distillation_trains_the_query_tower_alone(all_devices):
    assert {name.split(".")[1] for name in one_step(*CASES["distil"], all_devices[:1])["gradients"]} == {"query"}


def test_frozen_parts_stay_as_they_were_in_both_towers_and_the_rest_learns_as_before(all_devices):
    _, task, settings = CASES["dual"]
    deeper = partial(new_encoder, "convnext", 8, depths=(1, 1), widths=(4, 8))
    whole, partly = (
        one_step(deeper, task, settings | dict(support_depths=(1, 2), frozen=frozen), all_devices[:1])
        for frozen in ((), ("stages.0", "norm.bias"))
    )
    frozen = {name for name in whole["gradients"] if re.match(r"encoder\.\w+\.(stages\.0|norm\.bias)", name)}
    assert partly["gradients"].keys() == whole["gradients"].keys() - frozen
    assert_close(whole["gradients"], partly["gradients"], 1e-5)
    assert_close(partly["state"].buffers, {name: partly["before"][name] for name in frozen}, 0)


def test_views_of_their_own_size_train_a_model_that_keeps_its_size(all_devices):
    small, large = (
        one_step(partial(new_encoder, "resnet12", side, widths=(4,)), "supervised", settings, all_devices[:1])
        for side, settings in ((4, dict(batch_size=16)), (8, dict(batch_size=16, view_size=4)))
    )
    assert_close(large["gradients"], small["gradients"], 1e-6)
    built = Stage(recipe(train=stage("supervised", steps=1, batch_size=4, view_size=4)), "train")
    assert built.task(CONVNEXT(), 4).product().encoder.image_size == built.stored_side(8) == 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(frozen=("block.0",)), "Did you mean 'blocks.0'"),
        (dict(frozen=("blocks",)), "nothing to train"),
        (dict(view_size=4), "depend on the image size"),
        (dict(view_size=-8), "at least 4"),
    ],
)
def test_impossible_frozen_parts_and_view_sizes_are_refused(settings, message):
    built = Stage(recipe(train=stage("prototypical", steps=1, batch_size=1, **settings)), "train")
    with pytest.raises(UserError, match=message):
        abstract_tasks([built], CONV(), 4)


@pytest.mark.parametrize(
    ("backbone", "images", "devices"), [("conv4", 128, 8), ("conv4", 100, 5), ("conv4", 101, 1), ("resnet12", 128, 1)]
)
@pytest.mark.usefixtures("as_on_a_cpu")
def test_a_cpu_uses_the_devices_that_divide_the_batch_and_repay_a_copy_of_the_weights(
    monkeypatch, all_devices, backbone, images, devices
):
    monkeypatch.setattr(jax, "devices", lambda: all_devices)
    monkeypatch.setattr(jax, "device_count", lambda: len(all_devices))
    built = Stage(recipe(train=stage("supervised", steps=1, batch_size=images)), "train")
    assert built.mesh(nnx.eval_shape(lambda e: built.task(e, 4), blank_encoder(backbone, 32))).size == devices
