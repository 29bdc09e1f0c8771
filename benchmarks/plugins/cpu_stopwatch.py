"""A pytest plugin that adds up how long simulated programs run on the CPU, in each worker."""

import os
import time
from pathlib import Path

import pytest

seconds = []


def pytest_collection_finish() -> None:
    import jax

    from accelci_pytest.simulation.cpu import CpuRunner

    run = CpuRunner.run

    def timed(self, program, execution):
        execution.disable_fast_path()  # Otherwise JAX would run the program unseen next time.
        start = time.perf_counter()
        try:
            return jax.block_until_ready(run(self, program, execution))
        finally:
            seconds.append(time.perf_counter() - start)

    CpuRunner.run = timed


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown() -> None:
    Path(os.environ["STOPWATCH_FOLDER"], str(os.getpid())).write_text(str(sum(seconds)))
