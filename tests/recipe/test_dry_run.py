"""Lowering for accelerators, and the dry run."""

import os
import re

import jax
import pytest
from flax import nnx
from jax.sharding import AbstractMesh, AxisType

from fsl_jax.errors import UserError
from fsl_jax.models.encoder import Model
from fsl_jax.ops import traced_for
from fsl_jax.recipe import dry_run, load_config
from fsl_jax.recipe.loading import changed, shipped_configs
from fsl_jax.training.costs import costs_of
from tests.support import blank_encoder, flags, start

LOWERED = set()


@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_lowers_for_tpu_and_cuda(name, monkeypatch):
    config = changed(load_config(name), {"precision": "bfloat16"})
    if config.init_from:  # Its shapes are all that is needed.
        depths = (3, 3, 27 if "small" in config.init_from else 9, 3)
        encoder = blank_encoder("convnext", config.model.image_size or 224, "bfloat16", depths=depths)
        monkeypatch.setattr(dry_run, "starting_model", lambda _: Model(encoder))
    for stage, task, side in dry_run.planned_tasks(config, 1):
        devices = 8 if task.needs_labels else 256
        stage.images_per_step *= devices if stage.images_per_step % devices else 1
        same_program = (nnx.graphdef(task), stage.optimizer.name, stage.images_per_step)
        if repr(same_program) in LOWERED:
            continue
        mesh = AbstractMesh((devices,), ("data",), (AxisType.Auto,))
        with traced_for("any"):
            step, arguments = dry_run.abstract_step(stage, task, side, mesh)
            exported = jax.export.export(step, platforms=["tpu", "cuda"])(*arguments)
        convolutions = re.findall(r"stablehlo\.convolution.*", program := exported.mlir_module())
        assert exported.nr_devices == devices and "callback" not in program
        assert convolutions and not any("xf32>" in line for line in convolutions)
        LOWERED.add(repr(same_program))


def test_a_dry_run_counts_parameters_flops_and_traffic():
    config = changed(load_config("protonet_cifar_fs"), {"model.options.widths": (16,), "train.episode.way": 4})
    text = "\n".join(dry_run.dry_run(config, 4))
    assert "8 on each of 4 devices" in text and re.search(r"parameters +464\n", text) and "all-reduce" in text
    # One convolution and its kernel gradient, and less than as much again for all else.
    assert 1 < float(re.search(r"FLOPs a step +(\S+)", text)[1]) / (2 * 2 * 32 * 32 * 32 * 27 * 16) < 2


def test_costs_count_each_kernels_arrays_and_each_loops_collectives():
    costs = costs_of("""
%body (s: (f32[8])) -> (f32[8]) {
  %s = (f32[8]{0}) parameter(0)
  %x = f32[8]{0} get-tuple-element(%s), index=0
  %start = (f32[8]{0}, f32[32]{0}) all-gather-start(%x), dimensions={0}
  ROOT %done = f32[32]{0} all-gather-done(%start)
}

ENTRY %main (a: bf16[4,5]) -> f32[8] {
  %a = bf16[4,5]{1,0} parameter(0)
  %pair = (f32[8]{0}, pred[3]{0}) fusion(%a), kind=kLoop, calls=%fused
  %conv = (bf16[2]{0}, u8[999]{0}) custom-call(%pair#0), custom_call_target="conv"
  %known = (f32[8]{0}) while(%pair), body=%body, backend_config={"known_trip_count":{"n":"3"}}
  ROOT %open = (f32[8]{0}) while(%known), body=%other
}
""")
    assert (len(costs.kernels), costs.bytes_touched, costs.loops_of_unknown_length) == (2, 40 + 35 + 32 + 4, 1)
    assert costs.bytes_sent(4) == 3 * 128 * 3 / 4


def test_a_target_that_cannot_be_compiled_for_is_explained(cli):
    with pytest.raises(UserError, match="Choose h100"):
        next(dry_run.dry_run(load_config("quickstart"), 1, "abacus"))
    assert "belongs with --dry-run" in cli("train", "--config=quickstart", "--target=h100", status=1)


def h100_report(config, devices, **changes):
    words = "train", f"--config={config}", "--dry-run", f"--devices={devices}", "--target=h100", *flags(**changes)
    environment = {name: value for name, value in os.environ.items() if name != "JAX_DISABLE_MOST_OPTIMIZATIONS"}
    output, errors = start(*words, env=environment).communicate()
    assert re.search(r"loops that wait for the host +0\n", output), output + errors
    return {
        kind: (int(count), float(size)) for count, kind, size in re.findall(r"(\d+) ([a-z]+-[a-z-]+) ([\d.]+)", output)
    }


@pytest.mark.cuda
def test_on_h100s_the_projectors_weights_stay_and_the_backbones_move_in_bfloat16():
    backbone = dict(model__options__depths=(1,), model__options__widths=(768,), model__image_size=8)
    moved = h100_report("barlow_mini", 8, **backbone)
    # The block has 9.4 MB of weights, and the projector's inputs come to 18 MB. Its weights would be 281.
    assert sum(size for _, size in moved.values()) < 38


@pytest.mark.cuda
def test_on_h100s_episodes_stay_on_their_devices():
    network = dict(model__options__widths=(8,), model__image_size=16)
    assert h100_report("mask_mixup_mini", 4, **network, train__method__blending=0.3).keys() == {"all-reduce"}


@pytest.mark.cuda
def test_on_h100s_nt_xent_gathers_outside_its_loops_and_attention_compiles():
    network = dict(model__backbone="vit", model__options__depth=1, model__options__width=48, model__image_size=28)
    moved = h100_report("simclr_cifar_fs", 8, **network, train__batch_size=4096, train__method__projector=(128,))
    assert moved["all-gather"][0] <= 3
