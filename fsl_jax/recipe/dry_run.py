"""What a config's steps would cost on any number of devices, from the real step traced on shapes alone."""

import math
import re
from collections import Counter
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import AbstractMesh, Mesh
from ml_collections import ConfigDict

from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.models.encoder import Encoder
from fsl_jax.ops import stock_ops
from fsl_jax.recipe.experiment import abstract_tasks, starting_model, stored_side
from fsl_jax.recipe.loading import changed
from fsl_jax.recipe.stages import Stage
from fsl_jax.sharding import data_mesh
from fsl_jax.tasks import Task
from fsl_jax.training.step import Program

# Only a supervised classifier's size depends on it, and a dry run opens no data.
ASSUMED_CLASSES = 64
COLLECTIVE = re.compile(r"= (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\(")


def planned_tasks(config: ConfigDict, devices: int) -> list[tuple[Stage, Task, int]]:
    """Each stage, checked against the device count, with its abstract task and the side of its stored images."""
    stages = [Stage(config, name) for name in config.stages]
    for stage in stages:
        stage.require_divisible(devices)

    def starting_encoder() -> Encoder:
        return starting_model(config).encoder

    encoder = starting_encoder() if config.init_from else nnx.eval_shape(starting_encoder)
    benchmark = BENCHMARKS.get(config.data.name)
    tasks = abstract_tasks(stages, encoder, len(benchmark.classes()["train"]) if benchmark else ASSUMED_CLASSES)
    side = stored_side(stages, encoder.image_size)
    return [(stage, task, side) for stage, task in zip(stages, tasks, strict=True)]


def abstract_step(stage: Stage, task: Task, side: int, mesh: Mesh | AbstractMesh) -> tuple[Any, tuple]:
    """The stage's jitted step and the shapes of its arguments. Trace it under `stock_ops` for an accelerator."""
    program, count = Program(task, stage.optimizer, stage.plan.steps, mesh), stage.images_per_step
    batch = {
        "images": jax.ShapeDtypeStruct((count, side, side, 3), np.uint8),
        "labels": jax.ShapeDtypeStruct((count,), np.int32),
    }
    stop = jax.ShapeDtypeStruct((mesh.size,), np.int32)
    return program.step, (program.layout, batch, stop)


def collectives(program: str) -> list[tuple[str, tuple[int, ...], int]]:
    """The kind, shape and bytes of each array that a compiled program's collectives leave on a device."""
    found = []
    for results, kind in COLLECTIVE.findall(program):
        for bits, sides in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", results):
            shape = tuple(map(int, filter(None, sides.split(","))))
            found.append((kind, shape, math.prod(shape) * int(bits or 8) // 8))
    return found


def dry_run(config: ConfigDict, devices: int) -> str:
    """Needs `devices` CPU devices, which may be virtual. Nothing is run on them."""
    lines = []
    for stage, task, side in planned_tasks(changed(config, {"precision": "float32"}), devices):
        step, arguments = abstract_step(stage, task, side, data_mesh(jax.devices("cpu")[:devices]))
        with stock_ops(True):
            lowered = step.lower(*arguments)
        compiled, traffic = lowered.compile(), Counter[str]()
        for kind, _, size in collectives(compiled.as_text()):
            traffic[kind] += size
        memory = compiled.memory_analysis()
        moved = ", ".join(f"{kind} {size / 1e6:.1f} MB" for kind, size in traffic.items())
        lines += [
            f"{stage.name}: {stage.config.task}, {stage.plan.steps:,} steps of {stage.images_per_step:,} images, "
            f"{stage.images_per_step // devices:,} on each of {devices} devices",
            f"  parameters         {sum(array.size for array in arguments[0].params.values()):,}",
            f"  FLOPs a step       {lowered.cost_analysis()['flops']:.3g} over all devices"
            + " (a loop over micro-batches is counted once)" * (stage.config.micro_batches > 1),
            f"  memory a device    {memory.argument_size_in_bytes / 1e9:.2f} GB of state and batch, "
            f"{memory.temp_size_in_bytes / 1e9:.2f} GB of working memory",
            f"  collectives a step {moved or 'none'}",
        ]
    note = (
        "Memory and collectives are a device's, as XLA compiles for CPUs in float32. bfloat16 halves the activations."
    )
    return "\n".join([*lines, note])
