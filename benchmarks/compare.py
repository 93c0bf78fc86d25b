"""Timing one row: each side in a process of its own, taking turns."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from statistics import median
from typing import Any

from benchmarks.rows import Row
from benchmarks.settings import resolved
from fsl_jax.cli.process import TUNED_ENVIRONMENT
from fsl_jax.cores import usable_cores
from fsl_jax.ops import settled_precision

HEADER = ("row", "peer", "ours /s", "peer /s", "ratio (range)", "first call, s", "peak MB")


class Side:
    def __init__(self, stack: ExitStack, module: str, job: str, settings: dict[str, Any], **environment: str) -> None:
        self.errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        environment["BENCHMARK_SCRATCH"] = stack.enter_context(tempfile.TemporaryDirectory())
        # Otherwise lightly asks its server for news, and JAX holds most of a GPU's memory back from the peer.
        environment |= {"LIGHTLY_DID_VERSION_CHECK": "True", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        command, pipe = [sys.executable, "-m", "benchmarks.worker", module, job], subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self.errors, text=True, env=os.environ | environment
            )
        )
        print(repr(settings), file=self.process.stdin)
        self.rounds: list[dict[str, float]] = []
        self._ask("once")

    @cached_property
    def first_call(self) -> float:
        return self._answer()["seconds"]

    def measure(self) -> dict[str, float]:
        assert self.first_call
        self._ask("round")
        return self._answer()

    def _ask(self, request: str) -> None:
        print(request, file=self.process.stdin, flush=True)

    def _answer(self) -> dict[str, float]:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            self.errors.seek(0)
            raise RuntimeError((self.errors.read().strip() or "the process was killed").splitlines()[-1])
        return json.loads(line)

    @property
    def rate(self) -> float:
        return median(measured["rate"] for measured in self.rounds)


def _fastest(row: Row, settings: dict[str, Any], candidates: list[dict[str, str]]) -> dict[str, str]:
    def rate(environment: dict[str, str]) -> float:
        with ExitStack() as stack:
            return Side(stack, "peers", row.job, settings, **environment).measure()["rate"]

    return max(candidates, key=rate) if len(candidates) > 1 else candidates[0]


def _started(stack: ExitStack, row: Row, settings: dict[str, Any], try_compiled: bool) -> Iterator[tuple[str, Side]]:
    """Each side with its title, ours first. The peer has its best workers and precision, which on a GPU is bfloat16."""
    cores, on_gpu = usable_cores(), shutil.which("nvidia-smi")
    # A loader in the training process can only win where workers would take the cores that train.
    workers = [0] if not row.has_loader else [0, cores] if cores <= 4 else [cores]
    candidates = [{"BENCHMARK_WORKERS": str(count)} for count in workers]
    if row.compilable and settled_precision() == "mixed" and not on_gpu:
        candidates = [candidates[0], *(candidate | {"BENCHMARK_BFLOAT16": "1"} for candidate in candidates)]
    best = _fastest(row, settings, candidates)
    title = (
        row.peer
        + f", {best['BENCHMARK_WORKERS']} workers" * row.has_loader
        + ", bfloat16" * ("BENCHMARK_BFLOAT16" in best)
    )
    compiles = row.compilable and try_compiled
    yield "ours", Side(stack, "ours", row.job, settings, **TUNED_ENVIRONMENT)
    if not (compiles and on_gpu):
        yield title, Side(stack, "peers", row.job, settings, **best)
    if compiles:
        yield f"{title}, compiled", Side(stack, "peers", row.job, settings, BENCHMARK_COMPILE="1", **best)


def _cells(sides: dict[str, Side], rounds: int) -> list[str]:
    for _ in range(rounds):
        for side in sides.values():
            side.rounds.append(side.measure())
    (_, ours), *peers = sides.items()
    title, peer = max(peers, key=lambda item: item[1].rate)
    ratios = [mine["rate"] / theirs["rate"] for mine, theirs in zip(ours.rounds, peer.rounds, strict=True)]
    return [
        title,
        f"{ours.rate:,.1f}",
        f"{peer.rate:,.1f}",
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{ours.first_call:.1f} / {peer.first_call:.1f}",
        f"{ours.rounds[-1]['peak_mb']:,.0f} / {peer.rounds[-1]['peak_mb']:,.0f}",
    ]


def table_head(titles: Sequence[str]) -> str:
    return f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|"


@contextmanager
def failing_alone(name: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # One peer that is not installed should not cost the other rows.
        print(f"| {name} | not measured: {error} |", flush=True)


def print_comparison(name: str, row: Row, changes: dict[str, Any], rounds: int, try_compiled: bool) -> None:
    """Each side starts alone, so that its first call is timed too."""
    with failing_alone(name), ExitStack() as stack:
        started = _started(stack, row, resolved(row, changes), try_compiled)
        sides = {title: side for title, side in started if side.first_call}
        print(f"| {name} | {' | '.join(_cells(sides, rounds))} |", flush=True)


def print_comparisons(rows: dict[str, tuple[Row, dict[str, Any]]], rounds: int, try_compiled: bool) -> None:
    """All the rows' sides start and compile at once, which suits many cores. None is timed until all are ready."""
    with ExitStack() as stack:
        started = {
            name: dict(_started(stack, row, resolved(row, changes), try_compiled))
            for name, (row, changes) in rows.items()
        }
        ready = {}
        for name, sides in started.items():
            with failing_alone(name):
                ready[name] = {title: side for title, side in sides.items() if side.first_call}
        for name, sides in ready.items():
            with failing_alone(name):
                print(f"| {name} | {' | '.join(_cells(sides, rounds))} |", flush=True)
