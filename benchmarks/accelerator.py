"""Everything that is asked of a GPU: the papers' recipes in the real loop, and then against PyTorch."""

import argparse
import multiprocessing
import os
import signal
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath

from benchmarks.compare import HEADER, failing_alone, print_comparisons, table_head
from benchmarks.rows import ACCELERATOR_ROWS, FULL_SIZE
from benchmarks.settings import training_parts
from fsl_jax import ops
from fsl_jax.files import cache_folder, read_json_lines
from fsl_jax.ops.depthwise import shifted_depthwise
from fsl_jax.recipe.dry_run import step_flops
from fsl_jax.recipe.stages import train_stage

ROUNDS = 3
PRECISIONS = ("bfloat16", "float32")


def logged_run(config: str, changes: dict[str, Any], barrier: Any, turn: Any) -> tuple[dict[str, Any], float]:
    """The last line that the real loop logs, and the FLOPs that the plain operations would spend on an image.

    At its first validation it waits for the other runs to have compiled, and then for its turn on the device.
    """
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        has_waited = False

        def wait(_: object = None, step: int = 1) -> dict[str, float]:
            nonlocal has_waited
            if step and not has_waited:
                has_waited = True
                barrier.wait()
                stack.enter_context(turn)
            return {}

        try:
            stage, task, split = training_parts(config, FULL_SIZE[config], changes)
            flops, run = step_flops(stage, task, split.images.shape[1]), epath.Path(scratch)
            train_stage(stage, task, split, wait, run=run, offset=0, placement="auto")
        finally:
            wait()
        return read_json_lines(run / "metrics.jsonl")[-1], flops / stage.images_per_step * 1e-12 / jax.device_count()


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


def own_checks(changes: dict[str, dict[str, Any]], peak_tflops: float) -> None:
    spawning, count = multiprocessing.get_context("spawn"), len(changes) * len(PRECISIONS)
    with spawning.Manager() as manager, ProcessPoolExecutor(count, spawning) as pool:
        work = partial(logged_run, barrier=manager.Barrier(count), turn=manager.Lock())
        runs = {
            name: [pool.submit(work, name, more | {"precision": each}) for each in PRECISIONS]
            for name, more in changes.items()
        }
        for name, both in runs.items():
            with failing_alone(name):
                (half, teraflops), (full, _) = (run.result() for run in both)
                rate, share = half["images_per_second"], half["images_per_second"] * teraflops / peak_tflops
                losses = f"{half['loss']:.4g} | {full['loss']:.4g}"
                print(f"| {name} | {rate:,.0f} | {share:.1%} | {half['input_wait']:.1%} | {losses} |", flush=True)


def depthwise_rows(batch: int) -> None:
    for side, width in ((21, 96), (10, 192), (5, 384)):
        stock, shifted = depthwise_milliseconds(batch, side, width)
        print(f"| {batch} × {side} × {side} × {width} | {stock:.2f} | {shifted:.2f} |", flush=True)


def comparisons(kind: str, changes: dict[str, dict[str, Any]], try_compiled: bool) -> None:
    jax.config.update("jax_platforms", "cpu")  # This process only works out settings.
    rows = {f"{kind}_{name}": (ACCELERATOR_ROWS[f"{kind}_{name}"], more) for name, more in changes.items()}
    print_comparisons(rows, ROUNDS, try_compiled)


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


def tables(arguments: argparse.Namespace) -> list[tuple[Sequence[str], Callable[[], None]]]:
    """Each table's header and what prints its rows. The first compiles what the next two run."""
    given, third = dict(pair.split("=", 1) for pair in arguments.set), arguments.steps // 3
    # The same steps in every row, so that they share one compiled program.
    pacing = {"steps": arguments.steps, "log_every": third, "validate_every": third}
    changes = {
        config: {f"{stage}.{key}": value for key, value in pacing.items()} | given
        for config, stage in FULL_SIZE.items()
        if config in arguments.configs
    }
    own = ("config", "images/s", "share of peak", "input wait", "loss in bfloat16", "in float32")
    depthwise = ("7×7 depthwise, bfloat16", "XLA's, ms", "shifted maps, ms")
    return [
        (own, partial(own_checks, changes, arguments.peak_tflops)),
        *((HEADER, partial(comparisons, kind, changes, arguments.compile)) for kind in ("loop", "step")),
        (depthwise, partial(depthwise_rows, arguments.depthwise_batch)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--configs", nargs="+", choices=FULL_SIZE, default=list(FULL_SIZE))
    parser.add_argument("--minutes", type=float, default=8.0, help="rows that have not finished by then are left out")
    parser.add_argument("--peak-tflops", type=float, default=989.0, help="dense bfloat16 (default: an H100 SXM's)")
    parser.add_argument("--steps", type=int, default=60, help="in each precision")
    parser.add_argument("--depthwise-batch", type=int, default=512)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config keys")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    deadline, is_whole = time.monotonic() + 60 * arguments.minutes, True
    # A second run finds what the first compiled, and so gets further.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share the device.
    for header, work in tables(arguments):
        print(f"\n{table_head(header)}", flush=True)
        if not finishes_by(deadline, work):
            is_whole = False
            print(
                f"| the rest | not measured: {'it failed' if time.monotonic() < deadline else 'out of time'} |",
                flush=True,
            )
    raise SystemExit(not is_whole)


if __name__ == "__main__":
    main()
