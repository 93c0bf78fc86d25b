"""What a config's steps would cost on any number of devices, from the real step traced on shapes alone."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import AbstractMesh, Mesh
from ml_collections import ConfigDict

from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.models.encoder import Encoder
from fsl_jax.ops import traced_for
from fsl_jax.ops.targets import Rates, Target, find_target
from fsl_jax.recipe.experiment import abstract_tasks, starting_model, stored_side
from fsl_jax.recipe.loading import changed
from fsl_jax.recipe.stages import Stage
from fsl_jax.sharding import data_mesh
from fsl_jax.tasks import Task
from fsl_jax.training.costs import Costs, costs_of
from fsl_jax.training.step import Program

# Only a supervised classifier's size depends on it, and a dry run opens no data.
ASSUMED_CLASSES = 64
# The share that JAX takes by default.
USABLE_MEMORY = 0.75
VIRTUAL_CPUS = Target("any", lambda count: jax.devices("cpu")[:count])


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
    """The stage's jitted step and the shapes of its arguments. Both depend on the platform that is traced for."""
    program, count = Program(task, stage.optimizer, stage.plan.steps, mesh), stage.images_per_step
    batch = {
        "images": jax.ShapeDtypeStruct((count, side, side, 3), np.uint8),
        "labels": jax.ShapeDtypeStruct((count,), np.int32),
    }
    stop = jax.ShapeDtypeStruct((mesh.size,), np.int32)
    return program.step, (program.layout, batch, stop)


class Compiled(NamedTuple):
    """One device's share of a step."""

    parameters: int
    state_bytes: int
    peak_bytes: int
    flops: float
    costs: Costs


def step_flops(stage: Stage, task: Task, side: int) -> float:
    """Of the plain operations, before any is compiled into a library call that hides its arithmetic."""
    step, arguments = abstract_step(stage, task, side, data_mesh(jax.local_devices(backend="cpu")[:1]))
    with traced_for("any"):
        return step.lower(*arguments).cost_analysis()["flops"]


def compiled_step(stage: Stage, task: Task, side: int, devices: int, target: Target) -> Compiled:
    with traced_for(target.platform):
        step, arguments = abstract_step(stage, task, side, data_mesh(target.devices(devices)))
        compiled = step.lower(*arguments).compile(target.quick_options)
    memory, state = compiled.memory_analysis(), arguments[0]
    pieces = (math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    return Compiled(
        parameters=sum(array.size for array in state.params.values()),
        state_bytes=sum(pieces),
        peak_bytes=memory.argument_size_in_bytes + memory.temp_size_in_bytes,
        flops=step_flops(stage, task, side) / devices,
        costs=costs_of(compiled.as_text()),
    )


def _collectives(costs: Costs) -> str:
    sizes, counts = Counter[str](), Counter[str]()
    for collective in costs.collectives:
        sizes[collective.kind] += collective.bytes_written * (collective.repeats or 1)
        counts[collective.kind] += collective.repeats or 1
    parts = [f"{counts[kind]} {kind} {size / 1e6:.1f}" for kind, size in sizes.most_common()]
    return f"{sizes.total() / 1e6:.1f} MB: {', '.join(parts)}" if parts else "none"


def _roofline(step: Compiled, devices: int, rates: Rates) -> dict[str, str]:
    arithmetic, memory = 1e3 * step.flops / rates.flops, 1e3 * step.costs.bytes_touched / rates.bandwidth
    traffic = 1e3 * step.costs.bytes_sent(devices) / rates.link_bandwidth
    work = max(arithmetic, memory)
    overlapped, in_turn = max(work, traffic), work + traffic
    return {
        "time, calculated": f"{overlapped:.1f} to {in_turn:.1f} ms, from arithmetic {arithmetic:.1f}, "
        f"memory {memory:.1f} and collectives {traffic:.1f}",
        "efficiency, calculated": f"{work / overlapped:.0%} with collectives overlapped, {work / in_turn:.0%} without",
    }


def _lines(step: Compiled, devices: int, target: Target) -> dict[str, str]:
    lines = {
        "parameters": f"{step.parameters:,}",
        "FLOPs a step": f"{step.flops * devices:.3g} over all devices",
        "state": f"{step.state_bytes / 1e9:.2f} GB",
        "peak memory": f"{step.peak_bytes / 1e9:.2f} GB",
        "collectives": _collectives(step.costs),
    }
    if target is not VIRTUAL_CPUS:
        lines["kernels"] = f"{len(step.costs.kernels):,}"
        lines["bytes touched"] = f"{step.costs.bytes_touched / 1e9:.1f} GB"
        lines["loops that wait for the host"] = str(step.costs.loops_of_unknown_length)
    if target.rates:
        usable = USABLE_MEMORY * target.rates.memory
        lines["peak memory"] += (
            f", which {'fits' if step.peak_bytes < usable else 'DOES NOT FIT'} in {usable / 1e9:.0f}"
        )
        lines |= _roofline(step, devices, target.rates)
    return lines


def _footnote(target: Target) -> str:
    counted = "Figures are for each device. FLOPs, kernels and bytes count a loop's body once."
    if target is VIRTUAL_CPUS:
        return f"{counted} This is XLA's program for CPUs, in float32. For an accelerator's, add --target h100."
    if not (rates := target.rates):
        return f"{counted} Compiling for a TPU is untried, so check these figures against a real run."
    return (
        f"{counted} Nothing was run: times assume {rates.flops / 1e12:.0f} TFLOP/s, {rates.bandwidth / 1e12:.0f} TB/s "
        f"of memory and {rates.link_bandwidth / 1e9:.0f} GB/s between devices."
    )


def dry_run(config: ConfigDict, devices: int, target_name: str = "") -> Iterator[str]:
    """Lines of text. Without a target it needs `devices` CPU devices, which may be virtual. Nothing is run."""
    target = find_target(target_name) if target_name else VIRTUAL_CPUS
    with traced_for(target.platform):
        planned = planned_tasks(config if target_name else changed(config, {"precision": "float32"}), devices)
    for stage, task, side in planned:
        images = stage.images_per_step
        lines = _lines(compiled_step(stage, task, side, devices, target), devices, target)
        yield (
            f"{stage.name}: {stage.config.task} in {task.encoder.dtype}, {stage.plan.steps:,} steps of {images:,} "
            f"images, {images // devices:,} on each of {devices} devices"
        )
        yield from (f"  {title:<29}{text}" for title, text in lines.items())
    yield _footnote(target)
