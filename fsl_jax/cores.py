"""How many cores this process was given, which under a scheduler is fewer than its node has."""

import os


def usable_cores() -> int:
    # Not `os.process_cpu_count`, which Python 3.12 lacks.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
