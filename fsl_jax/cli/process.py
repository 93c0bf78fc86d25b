"""Settings for the whole process, which a command may make and a library may not."""

import argparse
import logging
import os
import sys
import warnings
from typing import Any, NoReturn

from fsl_jax.cores import usable_cores
from fsl_jax.errors import UserError, out_of_space_in

# XLA:CPU maps a step's working memory afresh each time, and faulting it in can take nearly half of the step.
# Blocks of up to 512 MB are therefore kept for the next step, which only the first arena can do. Keeping larger ones
# would fragment the heap to several times its size, so huge pages make those cheap.
MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{name}"
    for name in ("hugetlb=1", "arena_max=1", f"mmap_threshold={2**29}", f"trim_threshold={2**30}")
)
# OpenBLAS's idle threads spin, on the cores that XLA needs.
TUNED_ENVIRONMENT = {"GLIBC_TUNABLES": MALLOC_TUNABLES, "OPENBLAS_NUM_THREADS": "1"}
# Each holds a copy of the weights. Further cores still serve these devices' larger operations.
MOST_CPU_DEVICES = 8
# How long the others outlive a process that has died.
HEARTBEAT_SECONDS = 30
# How long they wait for one to start, and to end.
PATIENCE_SECONDS = 3600


def restart_tuned() -> None:
    """These variables are read only at start-up. A user's own, even empty, are left alone."""
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], TUNED_ENVIRONMENT | dict(os.environ))


def make_a_device_of_each_core() -> None:
    """Cores that each take their own images keep them in their own caches, and seldom wait for each other."""
    import jax

    if jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", min(usable_cores(), MOST_CPU_DEVICES))


def set_up_jax(arguments: argparse.Namespace) -> None:
    import jax

    from fsl_jax.files import cache_folder

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if getattr(arguments, "dry_run", False):
        if arguments.devices < 1:
            raise UserError("--devices must be at least 1.")
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 1 if arguments.target else arguments.devices)
    elif "distributed" in arguments:
        _join_processes(arguments)
    if not jax.distributed.is_initialized():
        make_a_device_of_each_core()


def mention_a_full_disk_once() -> None:
    """Each of Orbax's threads logs a traceback for it, before the error reaches the command."""
    logging.getLogger("absl").addFilter(lambda record: not out_of_space_in(logging.Formatter().format(record)))
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    sys.unraisablehook = _unless_an_abandoned_write


def _unless_an_abandoned_write(unraisable: Any) -> None:
    """When one write fails, Orbax closes the loop that TensorStore's other writes still report to."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _join_processes(arguments: argparse.Namespace) -> None:
    import jax

    by_hand = (arguments.coordinator, arguments.processes, arguments.process_id)
    if by_hand == (None, None, None):
        if not arguments.distributed:  # Detection may query a cloud's metadata server, so it must be asked for.
            return
        settings = {}
    elif None in by_hand:
        raise UserError("--coordinator, --processes and --process-id are needed together.")
    else:
        # The coordinator would otherwise listen on every interface.
        settings = {"coordinator_bind_address": arguments.coordinator, "cluster_detection_method": "deactivate"}
    # The service would take SIGTERM for itself, and do nothing about it outside a loop that asks it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            arguments.coordinator,
            arguments.processes,
            arguments.process_id,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            initialization_timeout=PATIENCE_SECONDS,
            shutdown_timeout_seconds=PATIENCE_SECONDS,
            **settings,
        )
    except ValueError as error:
        raise UserError(
            f"No cluster could be joined ({error}). Start under srun or on a TPU slice, "
            "or give --coordinator, --processes and --process-id."
        ) from None
    from fsl_jax.console import stderr

    stderr.quiet = jax.process_index() > 0  # Every process would say the same.


def leave(status: int) -> NoReturn:
    """A failed process leaves at once. The orderly way out waits for the others, which are waiting for it."""
    if status == 1 and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
