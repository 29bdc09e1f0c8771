"""Ending a worker whose test hangs, and leaving its stack for the controller."""

import faulthandler
import time
from collections.abc import Generator

import pytest

from accelci_pytest.plan import Plan

# Importing a large suite takes longer than a short test-timeout.
MIN_COLLECTION_SECONDS = 900


class Deadline:
    """faulthandler's timer needs no GIL, so it also ends a test that is stuck in native code."""

    def __init__(self, plan: Plan, worker: str) -> None:
        self._seconds = plan.test_timeout
        self._file = plan.stack_file(worker).open("w")
        self._end = 0.0

    def _timed(self, seconds: float) -> Generator[None, object, object]:
        if not self._seconds:
            return (yield)
        faulthandler.dump_traceback_later(max(seconds, 0.1), exit=True, file=self._file)
        try:
            return (yield)
        finally:
            faulthandler.cancel_dump_traceback_later()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        faulthandler.enable(self._file)
        return (yield from self._timed(max(self._seconds, MIN_COLLECTION_SECONDS)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        self._end = time.monotonic() + self._seconds
        return (yield from self._timed(self._seconds))

    # Each stage sets the timer again, because pytest cancels it when a stage fails.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        return (yield from self._timed(self._end - time.monotonic()))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, object, object]:
        return (yield from self._timed(self._end - time.monotonic()))

    def pytest_unconfigure(self) -> None:
        faulthandler.disable()
        self._file.close()
