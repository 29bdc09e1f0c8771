"""Make a cluster's rank or a simulated host join its `jax.distributed` job."""

from __future__ import annotations  # rank.py runs under whichever Python a node has.

import functools
import inspect
import os
from typing import Any


class JaxJob:
    def __init__(self, joins_on_import: bool, shutdown_seconds: float) -> None:
        self.has_started = False
        self._joins_on_import = joins_on_import
        self._shutdown_seconds = shutdown_seconds

    def prepare(self) -> None:
        """Make `jax.distributed.initialize` join this job, and only once.

        Call it when the program imports JAX, so that the program can set variables first.
        """
        import jax

        initialize = jax.distributed.initialize

        @functools.wraps(initialize)
        def join(*args: Any, **options: Any) -> None:
            if self.has_started:
                return
            self.has_started = True
            options = _given(initialize, args, options)
            if "coordinator_address" not in options:
                ours = {
                    "coordinator_address": os.environ["JAX_COORDINATOR_ADDRESS"],
                    "coordinator_bind_address": os.environ["JAX_COORDINATOR_BIND_ADDRESS"],
                    "num_processes": int(os.environ["JAX_NUM_PROCESSES"]),
                    "process_id": int(os.environ["JAX_PROCESS_ID"]),
                    "cluster_detection_method": "deactivate",
                }
                if "shutdown_timeout_seconds" in inspect.signature(initialize).parameters:
                    # At exit, the process waits this long for a slow peer.
                    ours["shutdown_timeout_seconds"] = int(self._shutdown_seconds) + 1
                options = {**ours, **options}
            initialize(**options)

        jax.distributed.initialize = join
        if self._joins_on_import:
            join()


def _given(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Return a call's arguments by name. None, as from an unset flag, counts as not given."""
    by_name = {**dict(zip(inspect.signature(function).parameters, args)), **options}  # noqa: B905
    return {name: value for name, value in by_name.items() if value is not None}


def stay_alone() -> None:
    """Make `jax.distributed.initialize` do nothing unless it is given a coordinator.

    A conftest that joins the slice's job can then also load in a process that has no peers.
    """
    import jax

    initialize = jax.distributed.initialize

    @functools.wraps(initialize)
    def join_only_a_named_job(*args: Any, **options: Any) -> None:
        if "coordinator_address" in _given(initialize, args, options):
            initialize(*args, **options)

    jax.distributed.initialize = join_only_a_named_job
