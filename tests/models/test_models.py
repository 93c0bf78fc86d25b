from functools import partial

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from fsl_jax.arrays import builder, named_arrays
from fsl_jax.errors import UserError
from fsl_jax.models.conv4 import Block
from fsl_jax.models.description import Architecture, Preprocessing, Provenance
from fsl_jax.models.encoder import Encoder, Model
from fsl_jax.models.encoder_file import save_model
from fsl_jax.models.layers import BatchNorm, Training
from fsl_jax.models.resnet12 import drop_block
from fsl_jax.models.storage import open_model
from fsl_jax.models.towers import matching_blocks, with_towers
from tests.support import blank_encoder, new_encoder, normal, relative_error

KEY = jax.random.key(0)
PIXELS = np.random.default_rng(0).random((4, 16, 16, 3), np.float32)
embed = jax.jit(Encoder.embed, static_argnums=2)


def resnet12_parameters(widths):
    return sum(10 * a * b + 18 * b * b + 8 * b for a, b in zip((3, *widths), widths, strict=False))


@pytest.mark.parametrize(
    ("backbone", "parameters", "features", "side"),
    [
        ("conv4", 9 * 64 * (3 + 3 * 64) + 8 * 64, 1600, 5),
        ("resnet12", resnet12_parameters((64, 128, 256, 512)), 512, 11),
        ("resnet12_wide", resnet12_parameters((64, 160, 320, 640)), 640, 5),
        # The published counts, less their 1,000-class heads.
        ("resnet18", 11_689_512 - 513_000, 512, 3),
        ("resnet50", 25_557_032 - 2_049_000, 2048, 3),
        ("convnext", 28_589_128 - 769_000, 768, 2),
    ],
)
def test_sizes_at_84_px(backbone, parameters, features, side):
    encoder, images = blank_encoder(backbone, 84), jax.ShapeDtypeStruct((2, 84, 84, 3), np.float32)
    assert sum(array.size for array in named_arrays(encoder, nnx.Param).values()) == parameters
    assert jax.eval_shape(Encoder.embed, encoder, images).shape == (2, features) == (2, encoder.feature_count)
    assert jax.eval_shape(lambda tower, x: tower.feature_map(x, None), encoder.query, images).shape[1] == side


def test_an_encoder_built_under_jit_has_the_same_weights():
    def weights(key):
        return named_arrays(Encoder(Architecture("conv4", {"widths": (4, 4)}), Preprocessing(16), rngs=nnx.Rngs(key)))

    for traced in (jax.jit(weights)(KEY), jax.jit(lambda: weights(0))()):
        jax.tree.map(np.testing.assert_array_equal, traced, weights(KEY))
    assert weights(KEY)["query.blocks.0.conv.kernel"].all()


def test_batch_norm_matches_flax():
    ours, theirs, x = BatchNorm(3), nnx.BatchNorm(3, momentum=0.9, rngs=nnx.Rngs(0)), 2 * normal(8, 4, 4, 3) + 1
    assert relative_error(ours(x, Training(KEY)), theirs(x)) < 1e-5
    assert relative_error(ours(x, None), theirs(x, use_running_average=True)) < 1e-5


@pytest.mark.parametrize("training", [None, Training(KEY)])
@pytest.mark.parametrize("shape", [(4, 7, 6, 3), (5, 96, 80, 3)])  # The second goes through a CPU in chunks.
def test_a_conv4_block_equals_norm_then_relu_then_pooling_whatever_the_scales_sign(training, shape):
    block, x = Block(3, 8, 3, rngs=nnx.Rngs(0)), normal(*shape) + 0.5
    arrays = {name: array + 0.3 * normal(*array.shape) for name, array in named_arrays(block).items()}
    arrays["norm.scale"] = np.linspace(-1, 1, 8, dtype=np.float32)

    def in_order(block, x, training):
        return nnx.max_pool(jax.nn.relu(block.norm(block.conv(x), training)), (2, 2), (2, 2))

    def outcome(forward):
        def loss(arrays, x):
            copy = builder(block)(arrays)
            return jax.numpy.sin(forward(copy, x, training)).sum(), named_arrays(copy)

        return jax.jit(jax.value_and_grad(loss, (0, 1), has_aux=True))(arrays, x)

    for found, expected in zip(*map(jax.tree.leaves, (outcome(Block.__call__), outcome(in_order))), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_drop_block_drops_its_share_in_whole_squares_and_keeps_the_mean():
    dropped = np.asarray(drop_block(KEY, np.ones((64, 11, 11, 32), np.float32), 0.1, 5))
    zeros = (dropped == 0).sum((1, 2))
    assert zeros.mean() / 121 == pytest.approx(0.1, abs=0.02)
    assert zeros[zeros > 0].min() == 25 and dropped.mean() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        partial(new_encoder, "resnet12", 16, widths=(4, 4, 4), drop_rate=0.2, drop_size=2),
        partial(new_encoder, "convnext", 16, depths=(1, 2), widths=(8, 8), drop_rate=0.5),
    ],
)
def test_rematerialisation_changes_neither_gradients_nor_statistics(make):
    encoder = make()

    def loss(arrays, remat):
        copy = builder(encoder)(arrays)
        return (copy(PIXELS, "query", Training(KEY, 1.0, remat)) ** 3).sum(), named_arrays(copy)

    plain, recomputed = (
        jax.jit(jax.grad(loss, has_aux=True), static_argnums=1)(named_arrays(encoder), on) for on in (0, 1)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), plain, recomputed)
    assert "remat" in str(jax.make_jaxpr(lambda arrays: loss(arrays, True))(named_arrays(encoder))).replace(
        "checkpoint", "remat"
    )


def test_bfloat16_computes_near_float32_and_keeps_float32_weights():
    make = partial(new_encoder, "resnet18", 16, widths=(8, 8), depths=(1, 1))
    exact, rounded = (make(precision=kind) for kind in ("float32", "bfloat16"))
    assert (
        {array.dtype for array in named_arrays(rounded).values()}
        == {embed(rounded, PIXELS).dtype}
        == {np.dtype("float32")}
    )
    assert 0 < relative_error(embed(rounded, PIXELS), embed(exact, PIXELS)) < 0.05


def test_a_saved_model_comes_back_whole(tmp_path):
    provenance = Provenance(("ImageNet-1k",), True, ("x",), ("fox",))
    encoder = new_encoder("conv4", 16, widths=(4, 4)).replace(provenance=provenance)
    save_model(Model(encoder, "prototype"), tmp_path / "encoder.safetensors", {})
    loaded, head = open_model(tmp_path)
    assert (head, loaded.provenance, loaded.card) == ("prototype", provenance, ("conv4", 16, "ImageNet-1k", ("x",)))
    assert (loaded.architecture, loaded.preprocessing) == (encoder.architecture, encoder.preprocessing)
    np.testing.assert_array_equal(embed(loaded, PIXELS), embed(encoder, PIXELS))


def test_a_replaced_encoder_shares_its_arrays_and_leaves_the_original_alone():
    encoder = new_encoder("conv4", 16, widths=(4, 4))
    larger = encoder.replace(preprocessing=Preprocessing(32))
    assert (encoder.feature_count, larger.feature_count) == (4 * 4 * 4, 8 * 8 * 4)
    assert all(array is named_arrays(larger)[name] for name, array in named_arrays(encoder).items())
    with pytest.raises(UserError, match="at least 4 px"):
        encoder.replace(preprocessing=Preprocessing(2))


@pytest.mark.parametrize(
    ("backbone", "options", "shapes"),
    [
        ("conv4", dict(widths=(4, 6)), [(9, 20, 4), (4, 10, 6)]),
        ("resnet12", dict(widths=(4, 6)), [(9, 20, 4), (9, 20, 6)]),
        ("resnet", dict(widths=(4, 6), depths=(2, 1)), [(5, 10, 4), (3, 5, 6)]),
        ("convnext", dict(widths=(4, 6), depths=(2, 1)), [(4, 10, 4), (2, 5, 6)]),
        ("vit", dict(width=8, depth=2, heads=2, patch=4, grid=3), [(4, 10, 8)] * 2),
    ],
)
def test_every_backbone_gives_its_layers_for_an_image_of_any_shape(backbone, options, shapes):
    encoder, wide = new_encoder(backbone, 16, **options), np.zeros((2, 18, 40, 3), np.uint8)
    found = jax.eval_shape(Encoder.activations, encoder, wide)
    assert [layer.shape[1:] for layer in found.maps] == shapes and (found.tokens is not None) == (backbone == "vit")
    np.testing.assert_allclose(jax.jit(Encoder.activations)(encoder, PIXELS).pooled, embed(encoder, PIXELS), atol=1e-5)


def test_wrong_options_and_sizes_are_named():
    with pytest.raises(UserError, match="Did you mean 'widths'"):
        blank_encoder("conv4", 32, width=8)
    with pytest.raises(UserError, match="at least 32 px"):
        blank_encoder("convnext", 28)


@pytest.fixture(scope="module")
def trained_tower():
    """A ConvNeXt whose blocks all matter, as after pretraining."""
    encoder = new_encoder("convnext", 16, depths=(1, 2), widths=(8, 8))
    return builder(encoder)(
        {name: 0.5 * normal(*array.shape, seed=len(name)) for name, array in named_arrays(encoder).items()}
    )


def test_query_block_j_is_support_block_3j_plus_1():
    assert matching_blocks(27, 9) == {j: 3 * j + 1 for j in range(9)}
    assert matching_blocks(9, 27) == {3 * j + 1: j for j in range(9)}


def test_a_grown_tower_equals_its_source_and_its_new_blocks_learn(trained_tower):
    dual = with_towers(trained_tower, support_depths=(1, 4), rngs=nnx.Rngs(1))
    np.testing.assert_allclose(embed(dual, PIXELS, "support"), embed(trained_tower, PIXELS), atol=1e-5)
    before = arrays = named_arrays(dual)
    gradient = jax.jit(jax.grad(lambda arrays: (builder(dual)(arrays)(PIXELS, "support") ** 3).sum()))
    for _ in range(2):  # The first step opens the layer scales, and the second reaches what lies behind them.
        arrays = optax.tree.add_scale(arrays, -0.1, gradient(arrays))
    for name in ("0.gamma", "0.kernel", "2.gamma", "2.mlp.fc1.kernel"):
        assert np.any(arrays[f"support.stages.1.blocks.{name}"] != before[f"support.stages.1.blocks.{name}"])
    assert all(np.array_equal(arrays[name], before[name]) for name in arrays if name.startswith("query."))


def test_pruning_undoes_growing_bit_for_bit(trained_tower):
    grown = with_towers(trained_tower, query_depths=(3, 6), rngs=nnx.Rngs(1))
    pruned = with_towers(grown, query_depths=(1, 2), rngs=nnx.Rngs(2))
    jax.tree.map(np.testing.assert_array_equal, named_arrays(pruned), named_arrays(trained_tower))
