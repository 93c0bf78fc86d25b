"""Lowering for accelerators, the dry run, and the launch scripts."""

import os
import re
import subprocess
from pathlib import Path

import jax
import pytest
from flax import nnx
from jax.sharding import AbstractMesh, AxisType

from fsl_jax.models.encoder import Card, Encoder
from fsl_jax.ops import stock_ops
from fsl_jax.recipe import dry_run, load_config
from fsl_jax.recipe.loading import changed, shipped_configs

LAUNCH = Path(__file__).parents[1] / "launch"
LOWERED = set()


@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_lowers_for_tpu_and_cuda(name, monkeypatch):
    config = changed(load_config(name), {"precision": "bfloat16"})
    if config.init_from:  # Its shapes are all that is needed.
        depths = (3, 3, 27 if "small" in config.init_from else 9, 3)
        card = Card("convnext", config.model.image_size or 224, {"depths": depths})
        monkeypatch.setattr(dry_run, "starting_encoder", lambda _: Encoder.blank(card, "bfloat16"))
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


def launch(script, *words, **environment):
    return subprocess.run(
        ["bash", LAUNCH / script, *words], capture_output=True, text=True, env=os.environ | environment
    )


def test_the_scripts_print_what_they_would_run():
    words = "train", "--workdir=my run;x"
    local = launch("local.sh", "--print", "2", *words, PORT="1234").stdout.splitlines()
    assert (
        len(local) == 2
        and r"--workdir=my\ run\;x --coordinator=127.0.0.1:1234 --processes=2 --process-id=1" in local[1]
    )
    assert (
        launch("slurm.sbatch", "--print", *words).stdout.strip()
        == r"srun fsl-jax train --workdir=my\ run\;x --distributed"
    )


def test_the_tpu_script_recreates_a_preempted_slice(tmp_path):
    (tmp_path / "gcloud").write_text(
        f"""#!/bin/bash
        cd {tmp_path}; echo "$4" >> calls
        case $4 in
          describe) cat state ;;
          create) echo READY > state ;;
          delete) rm state ;;
          ssh) if [[ $* == *fsl-jax* && ! -e preempted ]]; then touch preempted; echo PREEMPTED > state; exit 255; fi ;;
        esac"""
    )
    (tmp_path / "gcloud").chmod(0o755)
    settings = dict(
        TPU_NAME="t",
        ZONE="z",
        ACCELERATOR="a",
        RUNTIME="r",
        SETUP="true",
        PAUSE="0",
        PATH=f"{tmp_path}:{os.environ['PATH']}",
    )
    assert (
        "--worker=all" in launch("tpu.sh", "--print", "train", **settings).stdout and not (tmp_path / "calls").exists()
    )
    assert launch("tpu.sh", "train", **settings).returncode == 0
    calls = [call for call in (tmp_path / "calls").read_text().split() if call != "describe"]
    assert calls == ["create", "ssh", "ssh", "delete", "create", "ssh", "ssh"]
