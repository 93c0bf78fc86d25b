"""Everything that is asked of a GPU: the papers' recipes against PyTorch, then checks of fsl_jax's own steps."""

import argparse
import multiprocessing
import tempfile
import timeit
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath

from benchmarks.compare import print_comparisons
from benchmarks.rows import ACCELERATOR_ROWS, FULL_SIZE
from benchmarks.settings import training_parts
from fsl_jax import ops
from fsl_jax.files import read_json_lines
from fsl_jax.ops.depthwise import shifted_depthwise
from fsl_jax.recipe.dry_run import abstract_step
from fsl_jax.recipe.stages import train_stage


def logged_run(config: str, changes: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """The last line that the real loop logs, and the FLOPs that the plain operations would spend on an image."""
    stage, task, split = training_parts(config, FULL_SIZE[config], changes)
    step, arguments = abstract_step(stage, task, split.images.shape[1], stage.mesh(task))
    with ops.stock_ops(True):
        flops = step.trace(*arguments).lower(lowering_platforms=("cpu",)).cost_analysis()["flops"]
    with tempfile.TemporaryDirectory() as scratch:
        run = epath.Path(scratch)
        train_stage(stage, task, split, lambda task, step: {}, run=run, offset=0, placement="auto")
        return read_json_lines(run / "metrics.jsonl")[-1], flops / stage.images_per_step


def depthwise_milliseconds(batch: int, side: int, width: int) -> list[float]:
    """Forward and backward, as XLA's convolution and as the CPU's sum of shifted maps."""
    x, kernel = jnp.ones((batch, side, side, width), jnp.bfloat16), jnp.ones((7, 7, 1, width), jnp.bfloat16)

    def both_passes(function: Any, x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, ...]:
        value, pull = jax.vjp(function, x, kernel)
        return pull(value)

    def milliseconds(compiled: Any) -> float:
        return 1e3 * min(timeit.repeat(lambda: jax.block_until_ready(compiled(x, kernel)), number=1))

    times = []
    for function in (ops.depthwise_conv, lambda x, kernel: shifted_depthwise(x, kernel[:, :, 0])):
        with ops.stock_ops(True):
            compiled = jax.jit(partial(both_passes, function)).lower(x, kernel).compile()
        times.append(milliseconds(compiled))
    return times


def own_checks(arguments: argparse.Namespace, changes: dict[str, Any]) -> None:
    print("\n| config | images/s | share of peak | input wait | loss, bfloat16 / float32 |\n|---|---|---|---|---|")
    for config in arguments.configs:
        stage = FULL_SIZE[config]
        short = {f"{stage}.steps": arguments.steps, f"{stage}.log_every": arguments.steps // 2} | changes
        half, flops = logged_run(config, short | {"precision": "bfloat16"})
        full, _ = logged_run(config, short | {"precision": "float32"})
        share = half["images_per_second"] * flops / (1e12 * arguments.peak_tflops * jax.device_count())
        figures = f"{half['images_per_second']:,.0f} | {share:.1%} | {half['input_wait']:.1%}"
        print(f"| {config} | {figures} | {half['loss']:.4g} / {full['loss']:.4g} |", flush=True)
    print("\n| 7×7 depthwise, bfloat16 | XLA's, ms | shifted maps, ms |\n|---|---|---|")
    for side, width in ((21, 96), (10, 192), (5, 384)):
        stock, shifted = depthwise_milliseconds(arguments.depthwise_batch, side, width)
        print(f"| {arguments.depthwise_batch} × {side} × {side} × {width} | {stock:.2f} | {shifted:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--configs", nargs="+", choices=FULL_SIZE, default=list(FULL_SIZE))
    parser.add_argument("--peak-tflops", type=float, default=989.0, help="dense bfloat16 (default: an H100 SXM's)")
    parser.add_argument("--steps", type=int, default=40, help="in each precision")
    parser.add_argument("--depthwise-batch", type=int, default=512)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config keys")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    changes = dict(pair.split("=", 1) for pair in arguments.set)
    # In a process of its own, so that the device is free again when the peers start.
    checks = multiprocessing.get_context("spawn").Process(target=own_checks, args=(arguments, changes))
    checks.start()
    checks.join()
    jax.config.update("jax_platforms", "cpu")
    rows = {name: row for name, row in ACCELERATOR_ROWS.items() if row.settings["config"] in arguments.configs}
    print()
    print_comparisons(rows, changes, 3, arguments.compile)
    raise SystemExit(checks.exitcode)


if __name__ == "__main__":
    main()
