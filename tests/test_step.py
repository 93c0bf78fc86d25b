"""The step on one device and on several, with micro-batches, and its optimisers."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from fsl_jax.arrays import builder
from fsl_jax.errors import UserError
from fsl_jax.models.encoder import Card, Encoder
from fsl_jax.recipe import recipe, stage
from fsl_jax.recipe.dry_run import collectives
from fsl_jax.recipe.stages import Stage
from fsl_jax.sharding import data_mesh
from fsl_jax.training.optimizers import Optimizer
from fsl_jax.training.step import initial_state, make_step, split_arrays
from tests.support import normal

CONV = Card("conv4", 8, {"widths": (16, 16)})
CONVNEXT = Card("convnext", 8, {"depths": (1,), "widths": (8,)})
VIT = Card("vit", 8, {"width": 8, "depth": 1, "heads": 2, "patch": 4, "grid": 3})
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
    "dual": (CONVNEXT, "prototypical", dict(batch_size=2, episode=EPISODE, support_depths=(2,))),
    "distil": (CONVNEXT, "distil", dict(batch_size=16, support_depths=(2,))),
    "mask_mixup": (CONV, "mask_mixup", dict(batch_size=4, episode=EPISODE, method=dict(grid=3, masked_blocks=2))),
}


def one_step(card, task, settings, devices, rows=slice(None), poison=False):
    """With momentum starting from zero, the optimiser's state after one step is the gradient."""
    built = Stage(
        recipe(train=stage(task, steps=10, optimizer=dict(name="sgd", learning_rate=0.1), **settings)), "train"
    )
    task, mesh, optimizer = (
        built.task(Encoder(card, rngs=nnx.Rngs(0)), 4),
        data_mesh(devices),
        built.optimizer.build(10),
    )
    params, buffers = split_arrays(task)
    # Layer scales start near zero and twin towers equal, either of which would leave gradients with nothing to show.
    params = {
        name: array + 0.1 * normal(*array.shape, seed=len(name)) + (np.nan if poison else 0)
        for name, array in params.items()
    }
    count = built.images_per_step
    images = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    batch = {"images": images[rows], "labels": (np.arange(count, dtype=np.int32) // 4 % 4)[rows]}
    arguments = (
        initial_state(builder(task)(params | buffers), optimizer, jax.random.key(0), mesh),
        batch,
        np.zeros(mesh.size, np.int32),
    )
    compiled = make_step(task, optimizer, 10, mesh).lower(*arguments).compile()
    state, metrics, _ = compiled(*arguments)
    assert all(array.is_deleted() for array in arguments[0].params.values())
    return dict(
        loss=metrics["loss"],
        gradients=optax.tree.get(state.optimizer, "trace"),
        state=state,
        before=params | buffers,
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
        moved = [shape for kind, shape, _ in collectives(shared["program"].as_text()) if kind != "all-reduce"]
        assert all(np.prod(shape) <= 32 * 24 for shape in moved), "only embeddings may cross devices"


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


def test_lars_follows_its_recurrence_under_a_changing_rate():
    settings = Optimizer("lars", 0.5, weight_decay=0.01, warmup=0.4, vector_scale=0.1, backbone_scale=0.5)
    transformation, params = settings.build(5), {"encoder.matrix": normal(3, 4), "head.vector": normal(4)}
    state, expected, momentum = transformation.init(params), dict(params), dict.fromkeys(params, 0)
    for step, rate in enumerate([1 / 6, 2 / 6, 0.5, 0.5 * (0.001 + 0.999 * 0.75), 0.5 * (0.001 + 0.999 * 0.25)]):
        gradients = {name: normal(*array.shape, seed=step + 1) for name, array in params.items()}
        updates, state = transformation.update(gradients, state, params, step=step)
        params = optax.apply_updates(params, updates)
        for name, gradient in gradients.items():
            if gradient.ndim > 1:
                gradient = gradient + 0.01 * expected[name]
                gradient *= 0.001 * np.linalg.norm(expected[name]) / np.linalg.norm(gradient)
            momentum[name] = 0.9 * momentum[name] + gradient
            expected[name] = expected[name] - rate * (0.5 if gradient.ndim > 1 else 0.1) * momentum[name]
    assert_close(params, expected, 1e-6)


def test_muon_turns_the_encoders_gradients_to_their_polar_factor_and_leaves_the_rest_to_adam():
    gradients = {"encoder.kernel": normal(3, 3, 8, 12), "encoder.bias": normal(12), "head.kernel": normal(12, 4)}
    transformation = Optimizer("muon", 1.0).build(10)
    zeros = jax.tree.map(np.zeros_like, transformation.init(gradients))
    updates = transformation.update(gradients, zeros, gradients, step=0)[0]
    left, _, right = np.linalg.svd(gradients["encoder.kernel"].reshape(72, 12), full_matrices=False)
    rotated = -left.T @ updates["encoder.kernel"].reshape(72, 12) @ right.T / (0.2 * 72**0.5)
    # Five Newton-Schulz steps keep the singular vectors, and bring the values only near to one.
    np.testing.assert_allclose(rotated, np.diag(rotated.diagonal()), atol=1e-4)
    np.testing.assert_allclose(rotated.diagonal(), 1, atol=0.35)
    for name in ("encoder.bias", "head.kernel"):
        np.testing.assert_allclose(updates[name], -np.sign(gradients[name]), atol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "images", "devices"), [("conv4", 128, 8), ("conv4", 100, 5), ("conv4", 101, 1), ("resnet12", 128, 1)]
)
def test_a_cpu_uses_the_devices_that_divide_the_batch_and_repay_a_copy_of_the_weights(
    monkeypatch, all_devices, backbone, images, devices
):
    monkeypatch.setattr(jax, "devices", lambda: all_devices)
    monkeypatch.setattr(jax, "device_count", lambda: len(all_devices))
    built = Stage(recipe(train=stage("supervised", steps=1, batch_size=images)), "train")
    assert built.mesh(nnx.eval_shape(lambda e: built.task(e, 4), Encoder.blank(Card(backbone, 32)))).size == devices


def test_milestones_set_the_rate_from_their_step_on():
    rate = Optimizer("sgd", 0.1, milestones=((0.5, 0.06), (0.8, 0.012))).schedule(10)
    assert [float(rate(step)) for step in (0, 4, 5, 8)] == pytest.approx([0.1, 0.1, 0.006, 0.0012])
