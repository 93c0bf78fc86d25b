"""SIGTERM outside the training loop, which has a handler of its own."""

import os
import signal
import socket
import sys
import threading

# EX_TEMPFAIL: the run is saved and asks to be started again.
INTERRUPTED_STATUS = 75
# A scheduler's signal reaches the hosts at slightly different times, and one that left first would abort the others.
LINGER_SECONDS = 3


def leave_on_sigterm() -> None:
    """End with the status that has a launcher start the command again. Every file is safe to leave at any moment.

    A Python handler would wait for the main thread, which may be compiling for minutes or waiting for another host.
    """

    def outside_the_loop(number: int, frame: object) -> None:
        """Only marks whose turn it is."""

    def watch(signals: socket.socket, _: socket.socket) -> None:
        while signals.recv(1)[0] != signal.SIGTERM or signal.getsignal(signal.SIGTERM) is not outside_the_loop:
            pass
        print("Stopped. What was saved is whole. Run the same command to continue.", file=sys.stderr, flush=True)
        has_peers = "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()
        # No daemon, so that a command that ends meanwhile waits for it, and every host gives the same status.
        leaving = threading.Timer(LINGER_SECONDS * has_peers, os._exit, [INTERRUPTED_STATUS])
        leaving.daemon = False
        leaving.start()

    reading, writing = socket.socketpair()
    writing.setblocking(False)
    signal.signal(signal.SIGTERM, outside_the_loop)
    signal.set_wakeup_fd(writing.fileno())
    threading.Thread(target=watch, args=(reading, writing), daemon=True).start()
