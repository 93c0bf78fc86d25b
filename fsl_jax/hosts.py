"""Keeping the processes of one job in step."""

import itertools

import jax

# Preparing a large dataset can take one host hours longer than another. A dead one is noticed by its heartbeat.
PATIENCE_SECONDS = 24 * 3600
_meetings = itertools.count()


def wait_for_all_hosts(name: str) -> None:
    """Through the coordinator, since a collective on the devices gives up on a late host within minutes."""
    if jax.process_count() > 1:
        import orbax.checkpoint as ocp

        ocp.multihost.get_barrier_sync_fn()(key=f"{name} {next(_meetings)}", timeout_ms=1000 * PATIENCE_SECONDS)
