"""Everything that is asked of a GPU: the papers' recipes against PyTorch, then checks of fsl_jax's own steps."""

import argparse
import multiprocessing
import os
import signal
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath

from benchmarks.compare import HEADER, print_comparison, table_head
from benchmarks.rows import ACCELERATOR_ROWS, FULL_SIZE
from benchmarks.settings import training_parts
from fsl_jax import ops
from fsl_jax.files import cache_folder, read_json_lines
from fsl_jax.ops.depthwise import shifted_depthwise
from fsl_jax.recipe.dry_run import step_flops
from fsl_jax.recipe.stages import train_stage

ROUNDS = 3


def logged_run(config: str, changes: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """The last line that the real loop logs, and the FLOPs that the plain operations would spend on an image."""
    stage, task, split = training_parts(config, FULL_SIZE[config], changes)
    flops = step_flops(stage, task, split.images.shape[1])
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
        with ops.traced_for("any"):
            compiled = jax.jit(partial(both_passes, function)).lower(x, kernel).compile()
        times.append(milliseconds(compiled))
    return times


def own_check(config: str, arguments: argparse.Namespace, changes: dict[str, Any]) -> None:
    half, flops = logged_run(config, changes | {"precision": "bfloat16"})
    share = half["images_per_second"] * flops / (1e12 * arguments.peak_tflops * jax.device_count())
    figures = f"{half['images_per_second']:,.0f} | {share:.1%} | {half['input_wait']:.1%} | {half['loss']:.4g}"
    print(f"| {config} | {figures} |", flush=True)


def float32_loss(config: str, changes: dict[str, Any]) -> None:
    line, _ = logged_run(config, changes | {"precision": "float32"})
    print(f"| {config} | {line['loss']:.4g} |", flush=True)


def depthwise_rows(batch: int) -> None:
    for side, width in ((21, 96), (10, 192), (5, 384)):
        stock, shifted = depthwise_milliseconds(batch, side, width)
        print(f"| {batch} × {side} × {side} × {width} | {stock:.2f} | {shifted:.2f} |", flush=True)


def comparison(name: str, changes: dict[str, Any], try_compiled: bool) -> None:
    jax.config.update("jax_platforms", "cpu")  # This process only works out settings.
    print_comparison(name, ACCELERATOR_ROWS[name], changes, ROUNDS, try_compiled)


def _in_own_group(work: Callable[[], None]) -> None:
    os.setpgrp()
    work()


def finishes_by(deadline: float, work: Callable[[], None]) -> bool:
    """In a process of its own, which leaves the device free, and can be stopped with the peers that it started."""
    if time.monotonic() >= deadline:
        return False
    process = multiprocessing.get_context("spawn").Process(target=_in_own_group, args=(work,))
    process.start()
    try:
        process.join(deadline - time.monotonic())
    finally:
        if process.is_alive() and process.pid:
            process.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.exitcode == 0


def tables(arguments: argparse.Namespace) -> list[tuple[Sequence[str], dict[str, Callable[[], None]]]]:
    """Each table's header and rows, the most important first."""
    given = dict(pair.split("=", 1) for pair in arguments.set)
    # The same steps in every row, so that they share one compiled program.
    changes = {
        config: {f"{stage}.steps": arguments.steps, f"{stage}.log_every": arguments.steps // 2} | given
        for config, stage in FULL_SIZE.items()
        if config in arguments.configs
    }

    def against_pytorch(kind: str) -> dict[str, Callable[[], None]]:
        names = {f"{kind}_{config}": config for config in changes}
        return {name: partial(comparison, name, changes[config], arguments.compile) for name, config in names.items()}

    own = ("config", "images/s", "share of peak", "input wait", "loss in bfloat16")
    depthwise = ("7×7 depthwise, bfloat16", "XLA's, ms", "shifted maps, ms")
    return [
        (HEADER, against_pytorch("loop")),
        (own, {config: partial(own_check, config, arguments, changes[config]) for config in changes}),
        (HEADER, against_pytorch("step")),
        (("config", "loss in float32"), {config: partial(float32_loss, config, changes[config]) for config in changes}),
        (depthwise, {"depthwise": partial(depthwise_rows, arguments.depthwise_batch)}),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--configs", nargs="+", choices=FULL_SIZE, default=list(FULL_SIZE))
    parser.add_argument("--minutes", type=float, default=8.0, help="rows that have not finished by then are left out")
    parser.add_argument("--peak-tflops", type=float, default=989.0, help="dense bfloat16 (default: an H100 SXM's)")
    parser.add_argument("--steps", type=int, default=40, help="in each precision")
    parser.add_argument("--depthwise-batch", type=int, default=512)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config keys")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    deadline, is_whole = time.monotonic() + 60 * arguments.minutes, True
    # A second run finds what the first compiled, and so gets further.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    for header, rows in tables(arguments):
        print(f"\n{table_head(header)}", flush=True)
        for name, work in rows.items():
            if not finishes_by(deadline, work):
                is_whole = False
                print(
                    f"| {name} | not measured: {'it failed' if time.monotonic() < deadline else 'out of time'} |",
                    flush=True,
                )
    raise SystemExit(not is_whole)


if __name__ == "__main__":
    main()
