"""Timing one row: each side in a process of its own, taking turns."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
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
        self.first_call = self.measure("once")["seconds"]
        self.rounds: list[dict[str, float]] = []

    def measure(self, request: str) -> dict[str, float]:
        assert self.process.stdin and self.process.stdout
        print(request, file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            self.errors.seek(0)
            raise RuntimeError((self.errors.read().strip() or "the process was killed").splitlines()[-1])
        return json.loads(line)

    @property
    def rate(self) -> float:
        return median(measured["rate"] for measured in self.rounds)


def _best_workers(row: Row, settings: dict[str, Any]) -> str:
    def rate(workers: str) -> float:
        with ExitStack() as stack:
            return Side(stack, "peers", row.job, settings, BENCHMARK_WORKERS=workers).measure("round")["rate"]

    cores = usable_cores()
    # A loader in the training process can only win where workers would take the cores that train.
    return max(map(str, (0, cores)), key=rate) if cores <= 4 else str(cores)


def _peer_settings(row: Row, try_compiled: bool) -> dict[str, dict[str, str]]:
    """All that may be the peer's best, by how they are remarked on. On a GPU it always takes bfloat16."""
    found: dict[str, dict[str, str]] = {"": {}}
    if row.compilable and settled_precision() == "mixed" and not shutil.which("nvidia-smi"):
        found[", bfloat16"] = {"BENCHMARK_BFLOAT16": "1"}
    if row.compilable and try_compiled:
        found |= {f"{remarks}, compiled": more | {"BENCHMARK_COMPILE": "1"} for remarks, more in found.items()}
    return found


def _compare(row: Row, settings: dict[str, Any], rounds: int, try_compiled: bool) -> list[str]:
    workers = _best_workers(row, settings) if row.has_loader else "0"
    title = f"{row.peer}, {workers} workers" if row.has_loader else row.peer
    with ExitStack() as stack:
        ours = Side(stack, "ours", row.job, settings, **TUNED_ENVIRONMENT)
        peers = {
            title + remarks: Side(stack, "peers", row.job, settings, BENCHMARK_WORKERS=workers, **environment)
            for remarks, environment in _peer_settings(row, try_compiled).items()
        }
        for _ in range(rounds):
            for side in (ours, *peers.values()):
                side.rounds.append(side.measure("round"))
    title, peer = max(peers.items(), key=lambda item: item[1].rate)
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


def print_comparison(name: str, row: Row, changes: dict[str, Any], rounds: int, try_compiled: bool) -> None:
    try:
        print(f"| {name} | {' | '.join(_compare(row, resolved(row, changes), rounds, try_compiled))} |", flush=True)
    except RuntimeError as error:  # One peer that is not installed should not cost the other rows.
        print(f"| {name} | not measured: {error} |", flush=True)
