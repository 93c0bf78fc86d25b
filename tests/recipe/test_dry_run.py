"""Lowering for accelerators, and the dry run."""

import re

import jax
import pytest
from flax import nnx
from jax.sharding import AbstractMesh, AxisType

from fsl_jax.models.encoder import Model
from fsl_jax.ops import stock_ops
from fsl_jax.recipe import dry_run, load_config
from fsl_jax.recipe.loading import changed, shipped_configs
from tests.support import blank_encoder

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
        step, arguments = dry_run.abstract_step(
            stage, task, side, AbstractMesh((devices,), ("data",), (AxisType.Auto,))
        )
        with stock_ops(True):
            exported = jax.export.export(step, platforms=["tpu", "cuda"])(*arguments)
        convolutions = re.findall(r"stablehlo\.convolution.*", program := exported.mlir_module())
        assert exported.nr_devices == devices and "callback" not in program
        assert convolutions and not any("xf32>" in line for line in convolutions)
        LOWERED.add(repr(same_program))


def test_a_dry_run_counts_parameters_flops_and_traffic():
    text = dry_run.dry_run(
        changed(load_config("protonet_cifar_fs"), {"model.options.widths": (16,), "train.episode.way": 4}), 4
    )
    assert "8 on each of 4 devices" in text and re.search(r"parameters +464\n", text) and "all-reduce" in text
    # One convolution and its kernel gradient, and less than as much again for all else.
    assert 1 < float(re.search(r"FLOPs a step +(\S+)", text)[1]) / (2 * 2 * 32 * 32 * 32 * 27 * 16) < 2
