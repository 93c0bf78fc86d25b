import jax
import numpy as np
import pytest
from jax import lax

from fsl_jax import ops
from fsl_jax.ops import attention
from fsl_jax.sharding import data_mesh
from tests.support import normal, relative_error

LAYOUT = ("NHWC", "HWIO", "NHWC")


def assert_same_values_and_gradients(ours, oracle, *arguments):
    def everything(function):
        value, pull = jax.vjp(function, *arguments)
        return value, *pull(normal(*value.shape, seed=1))

    for found, expected in zip(*(jax.jit(everything, static_argnums=0)(f) for f in (ours, oracle)), strict=True):
        assert found.shape == expected.shape
        assert relative_error(found, expected) < 3e-5


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding"),
    [
        *[((batch, side, side, 16), 3, 1, 1) for batch, side in [(1, 84), (1, 42), (2, 21), (3, 11), (12, 5), (16, 4)]],
        ((4, 9, 14, 16), 3, 1, 1),
        ((24, 32, 32, 16), 3, 1, 1),  # Several chunks; and then a last one that is part empty.
        ((19, 32, 32, 16), 3, 1, 1),
        ((2, 21, 21, 3), 3, 1, 1),
        ((2, 2, 2, 16), 3, 1, 1),
        ((2, 21, 20, 8), 3, 2, 1),
        ((2, 21, 21, 3), 7, 2, 3),
        ((2, 21, 21, 8), 1, 2, 0),
        ((2, 21, 21, 8), 1, 1, 0),
        ((2, 21, 23, 3), 4, 4, 0),
    ],
)
def test_conv_matches_xla(shape, size, stride, padding):
    assert_same_values_and_gradients(
        lambda x, k: ops.conv(x, k, stride, padding),
        lambda x, k: lax.conv_general_dilated(x, k, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=LAYOUT),
        normal(*shape),
        normal(size, size, shape[-1], 12),
    )


@pytest.mark.parametrize("widths", [(4, 9), (9, 4)])
def test_dense_matches_a_plain_product(widths):
    assert_same_values_and_gradients(ops.dense, jax.numpy.matmul, normal(3, 5, widths[0]), normal(*widths))


@pytest.mark.parametrize("sides", [(84, 84), (42, 42), (21, 21), (10, 7), (5, 5), (2, 2), (1, 1)])
def test_depthwise_conv_matches_xla(sides):
    assert_same_values_and_gradients(
        ops.depthwise_conv,
        lambda x, k: lax.conv_general_dilated(x, k, (1, 1), "SAME", dimension_numbers=LAYOUT, feature_group_count=4),
        normal(2, *sides, 4),
        normal(7, 7, 1, 4),
    )


@pytest.mark.parametrize("sides", [(8, 8), (21, 10)])
@pytest.mark.parametrize(
    ("pool", "size", "padding"),
    [
        (ops.halving_max_pool, 2, "VALID"),
        (lambda x: ops.halving_max_pool(x, round_up=True), 2, "SAME"),
        (ops.stem_max_pool, 3, ((0, 0), (1, 1), (1, 1), (0, 0))),
    ],
)
def test_pools_match_xla(sides, pool, size, padding):
    def oracle(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), padding)

    assert_same_values_and_gradients(pool, oracle, normal(2, *sides, 4))
    with ops.traced_for("any"):
        np.testing.assert_array_equal(pool(normal(2, *sides, 4)), oracle(normal(2, *sides, 4)))


def test_conv_matches_xla_on_devices_that_do_not_divide_the_batch(all_devices):
    with jax.set_mesh(data_mesh(all_devices[:4])):
        test_conv_matches_xla((7, 12, 12, 16), 3, 1, 1)


@pytest.mark.parametrize(
    ("operation", "shape", "kernel"),
    [
        (lambda x, k: ops.conv(x, k, 1, 1), (4, 16, 16, 32), (3, 3, 32, 32)),
        (lambda x, k: ops.conv(x, k, 2, 3), (4, 16, 16, 3), (7, 7, 3, 32)),
        (ops.depthwise_conv, (4, 16, 16, 8), (7, 7, 1, 8)),
    ],
)
def test_in_bfloat16_values_and_gradients_are_off_by_little_more_than_their_rounding(operation, shape, kernel):
    def everything(*arguments):
        value, pull = jax.vjp(operation, *arguments)
        return value, *pull(normal(*value.shape, seed=1).astype("bfloat16").astype(value.dtype))

    narrow = [normal(*sides).astype("bfloat16") for sides in (shape, kernel)]
    with ops.traced_for("any"):
        exact = jax.jit(everything)(*(array.astype(np.float32) for array in narrow))
    for found, expected in zip(jax.jit(everything)(*narrow), exact, strict=True):
        assert found.dtype == "bfloat16" and relative_error(found.astype(np.float32), expected) < 0.008


@pytest.mark.usefixtures("as_on_a_cpu")
@pytest.mark.parametrize("widths", [(64, 256), (256, 64)])
def test_in_mixed_precision_a_dense_layers_gradients_are_close(widths):
    x, kernel, gradient = normal(2, 200, widths[0]), normal(*widths, seed=1), normal(2, 200, widths[1], seed=2)
    with ops.products_are_narrow(True):
        found = jax.jit(lambda *both: jax.vjp(ops.dense, *both)[1](gradient))(x, kernel)
    for narrow, exact in zip(found, (gradient @ kernel.T, np.einsum("bnc,bnd->cd", x, gradient)), strict=True):
        assert 1e-4 < relative_error(narrow, exact) < 0.01


def test_a_tie_passes_the_gradient_on_once():
    assert jax.grad(lambda x: ops.halving_max_pool(x).sum())(np.ones((1, 4, 4, 1), np.float32)).sum() == 4


@pytest.mark.usefixtures("as_on_a_cpu")
def test_traced_for_is_part_of_the_trace_cache():
    arguments = normal(4, 8, 8, 16), normal(3, 3, 16, 16), 1, 1
    assert "stablehlo.convolution" not in ops.conv.lower(*arguments).as_text()
    with ops.traced_for("any"):
        assert "stablehlo.convolution" in ops.conv.lower(*arguments).as_text()


def test_a_batch_of_solves_matches_numpy_and_makes_no_batched_lapack_call():
    rows, right = normal(4, 9, 5), normal(4, 9, 3)
    matrices = rows @ rows.mT + np.eye(9, dtype=np.float32)
    solve = jax.jit(jax.vmap(ops.positive_solve))
    assert relative_error(solve(matrices, right), np.linalg.solve(matrices, right)) < 1e-4
    # Such a call on each core's device hangs training.
    calls = [line for line in solve.lower(matrices, right).as_text().splitlines() if "@lapack_" in line]
    assert not any("tensor<4x" in call for call in calls) and (calls or jax.default_backend() != "cpu")


@pytest.mark.parametrize("tokens", [4, 5])
def test_fused_attention_masks_its_padding(tokens):
    parts = normal(3, 2, tokens, 2, 8)
    assert relative_error(attention._fused(*parts, implementation="xla"), np.asarray(ops.attend(*parts))) < 1e-5
