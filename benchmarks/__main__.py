"""Time fsl_jax and its peers in alternation, on whatever device is there. No dataset or network is needed."""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from statistics import median

from benchmarks.rows import ROWS
from fsl_jax.cli.process import MALLOC_TUNABLES

HEADER = ("row", "peer", "ours /s", "peer /s", "ratio (range)", "first call, s", "peak MB")


class Side:
    def __init__(self, stack: ExitStack, module: str, row: str, **environment: str) -> None:
        self.errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        environment["BENCHMARK_SCRATCH"] = stack.enter_context(tempfile.TemporaryDirectory())
        command, pipe = [sys.executable, "-m", "benchmarks.worker", module, row], subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self.errors, text=True, env=os.environ | environment
            )
        )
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


def compare(name: str, arguments: argparse.Namespace) -> tuple[str, ...]:
    row = ROWS[name]
    with ExitStack() as stack:
        # The allocator settings of the fsl-jax command, and none of a GPU's memory held back from the peer.
        settings = {"GLIBC_TUNABLES": MALLOC_TUNABLES, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        ours = Side(stack, "ours", name, **settings, BENCHMARK_EPISODES=str(arguments.episodes))
        peers = {row.peer: Side(stack, "peers", name, LIGHTLY_DID_VERSION_CHECK="True")}
        if row.compilable and arguments.compile:
            peers[f"{row.peer}, compiled"] = Side(
                stack, "peers", name, LIGHTLY_DID_VERSION_CHECK="True", BENCHMARK_COMPILE="1"
            )
        for _ in range(arguments.rounds):
            for side in (ours, *peers.values()):
                side.rounds.append(side.measure("round"))
    title, peer = max(peers.items(), key=lambda item: item[1].rate)
    ratios = [mine["rate"] / theirs["rate"] for mine, theirs in zip(ours.rounds, peer.rounds, strict=True)]
    return (
        name,
        title,
        f"{ours.rate:,.1f}",
        f"{peer.rate:,.1f}",
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{ours.first_call:.1f} / {peer.first_call:.1f}",
        f"{ours.rounds[-1]['peak_mb']:,.0f} / {peer.rounds[-1]['peak_mb']:,.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog=f"Rows: {', '.join(ROWS)}"
    )
    parser.add_argument("rows", nargs="*", default=["*"], help="names or patterns, such as 'step_*' (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=10_000, help="in a round of one of our heads")
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also try torch.compile, and keep the faster",
    )
    arguments = parser.parse_args()
    names = [name for name in ROWS if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.rows)]
    if not names:
        parser.error("no row has such a name")
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    for name in names:
        try:
            print(f"| {' | '.join(compare(name, arguments))} |", flush=True)
        except RuntimeError as error:  # One peer that is not installed should not cost the other rows.
            print(f"| {name} | not measured: {error} |", flush=True)


if __name__ == "__main__":
    main()
