"""Turning SIGTERM and Ctrl-C into a flag that the step carries to every host."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.sharding import Mesh

from fsl_jax.errors import Interrupted
from fsl_jax.sharding import read_rows


@contextmanager
def stop_flags(mesh: Mesh) -> Iterator[Callable[[], jax.Array]]:
    """Yields a function that gives the step's `stop` input, set for this host's devices once a signal has come."""
    flags = [read_rows(np.array([value], np.int32), np.zeros(mesh.size, int), mesh) for value in (0, 1)]
    requested = threading.Event()
    # Python lets only the main thread handle signals.
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def request(number: int, frame: object) -> None:
        requested.set()
        if number == signal.SIGINT:  # A second Ctrl-C does not wait for the save.
            signal.signal(number, signal.default_int_handler)

    previous = {number: signal.signal(number, request) for number in signals}
    try:
        yield lambda: flags[requested.is_set()]
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if requested.is_set():  # It came too late for a step to carry it.
        if jax.process_count() > 1:  # The others may know nothing of it, so there can be no orderly way out.
            signal.raise_signal(signal.SIGTERM)
            time.sleep(10)  # While the command's own handler ends the process.
        raise Interrupted("Stopped, with the stage's last step saved. Run the same command to continue.")
