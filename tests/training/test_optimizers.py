import numpy as np
import optax
import pytest

from fsl_jax.tasks import Group
from fsl_jax.training.optimizers import Optimizer
from tests.support import normal
from tests.training.test_step import assert_close

BACKBONE, HEAD = Group("encoder", None, is_backbone=True), Group("head", None)


def test_lars_follows_its_recurrence_under_a_changing_rate():
    settings = Optimizer("lars", 0.5, weight_decay=0.01, warmup=0.4, vector_scale=0.1, backbone_scale=0.5)
    transformation = settings.build(5, {"matrix": BACKBONE, "vector": HEAD})
    params = {"matrix": normal(3, 4), "vector": normal(4)}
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


@pytest.mark.usefixtures("full_precision")
def test_muon_turns_the_encoders_gradients_to_their_polar_factor_and_leaves_the_rest_to_adam():
    gradients = {"encoder.kernel": normal(3, 3, 8, 12), "encoder.bias": normal(12), "head.kernel": normal(12, 4)}
    transformation = Optimizer("muon", 1.0).build(10, dict(zip(gradients, (BACKBONE, BACKBONE, HEAD), strict=True)))
    updates = transformation.update(gradients, transformation.init(gradients), gradients, step=0)[0]
    left, _, right = np.linalg.svd(gradients["encoder.kernel"].reshape(72, 12), full_matrices=False)
    rotated = -left.T @ updates["encoder.kernel"].reshape(72, 12) @ right.T / (0.2 * 72**0.5)
    # Five Newton-Schulz steps keep the singular vectors, and bring the values only near to one.
    np.testing.assert_allclose(rotated, np.diag(rotated.diagonal()), atol=1e-4)
    np.testing.assert_allclose(rotated.diagonal(), 1, atol=0.35)
    for name in ("encoder.bias", "head.kernel"):
        np.testing.assert_allclose(updates[name], -np.sign(gradients[name]), atol=1e-4)


def test_milestones_set_the_rate_from_their_step_on():
    rate = Optimizer("sgd", 0.1, milestones=((0.5, 0.06), (0.8, 0.012))).schedule(10)
    assert [float(rate(step)) for step in (0, 4, 5, 8)] == pytest.approx([0.1, 0.1, 0.006, 0.0012])


def test_the_warm_up_multiplies_the_milestones():
    rate = Optimizer("sgd", 1.0, warmup=0.3, milestones=((0.2, 0.5),)).schedule(10)
    assert [float(rate(step)) for step in range(5)] == pytest.approx([0.25, 0.5, 0.375, 0.5, 0.5])


def test_a_constant_group_keeps_its_rate_whatever_its_parameters_are_called():
    gradients, settings = {"a": normal(3), "b": normal(3)}, Optimizer("sgd", 1.0, momentum=0, constant_for=("head",))
    transformation = settings.build(2, {"a": HEAD, "b": BACKBONE})
    updates = transformation.update(gradients, transformation.init(gradients), gradients, step=1)[0]
    assert_close(updates, {"a": -gradients["a"], "b": -0.5005 * gradients["b"]}, 1e-6)
