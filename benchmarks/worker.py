"""One side of one row, in a process of its own. For each line it reads, it times a round and prints a line of JSON."""

import ast
import importlib
import json
import re
import sys
import time
from pathlib import Path

SHORTEST_ROUND, LONG_ROUND = 1.0, 15.0


def peak_megabytes() -> float:
    # Not `getrusage`, whose figure starts from the parent process's.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main(side: str, name: str) -> None:
    if side == "ours":
        from fsl_jax.cli.process import make_a_device_of_each_core

        make_a_device_of_each_core()
    settings = ast.literal_eval(sys.stdin.readline())
    job = getattr(importlib.import_module(f"benchmarks.{side}"), name)(**settings)
    seconds = 0.0
    for line in sys.stdin:
        if line.strip() == "round" and seconds < LONG_ROUND:
            job()  # Untimed. While the other side ran, this one's caches and memory went cold.
        began, items = time.perf_counter(), job()
        while line.strip() == "round" and time.perf_counter() - began < SHORTEST_ROUND:
            items += job()
        seconds, peak = time.perf_counter() - began, peak_megabytes()
        print(json.dumps({"seconds": seconds, "rate": items / seconds, "peak_mb": peak}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
