"""This module tells the controller's watchdog by when a worker must have done what it is doing."""

import contextlib
import enum
import faulthandler
import os
import signal
import struct
import time
from collections.abc import Generator

import pytest

from accelci_pytest.protocol import PluginPlan

# Importing a large suite takes longer than a short test-timeout.
MIN_COLLECTION_SECONDS = 900
STACK_SIGNAL = signal.SIGVTALRM  # Neither pytest-timeout nor most profilers use it.
_LAYOUT = struct.Struct("id")


class Activity(enum.IntEnum):
    STARTING = 0
    TESTING = 1
    WAITING = 2  # The worker waits for the controller, which has no deadline.
    FINISHING = 3


def activity_of(plan: PluginPlan, worker: str) -> tuple[Activity, float] | None:
    """Return what a worker does and since when, on the clock that all processes share."""
    with contextlib.suppress(OSError, struct.error):
        activity, since = _LAYOUT.unpack(plan.deadline_file(worker).read_bytes())
        return Activity(activity), since
    return None


class Deadline:
    """A file carries the news, since xdist's messages wait whenever the controller is held up."""

    def __init__(self, plan: PluginPlan, worker: str) -> None:
        self._stack = plan.stack_file(worker).open("w")
        self._file = os.open(plan.deadline_file(worker), os.O_WRONLY | os.O_CREAT, 0o600)

    def _begin(self, activity: Activity) -> None:
        os.pwrite(self._file, _LAYOUT.pack(activity, time.monotonic()), 0)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        faulthandler.enable(self._stack)
        # This handler needs no GIL, so it also shows a test that is stuck in native code.
        # The default handler then ends the worker, or the signal might only wake the test up.
        faulthandler.register(STACK_SIGNAL, self._stack, chain=True)
        try:
            return (yield)
        finally:
            self._begin(Activity.WAITING)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._begin(Activity.TESTING)
        try:
            return (yield)
        finally:
            self._begin(Activity.WAITING)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        self._begin(Activity.FINISHING)
        return (yield)

    def pytest_unconfigure(self) -> None:
        faulthandler.unregister(STACK_SIGNAL)
        faulthandler.disable()
        self._stack.close()
