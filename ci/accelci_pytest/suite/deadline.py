"""This module ends a worker whose test hangs, and leaves its stack for the controller."""

import faulthandler
import threading
import time
from collections.abc import Generator

import pytest

from accelci_pytest.protocol import PluginPlan

# Importing a large suite takes longer than a short test-timeout.
MIN_COLLECTION_SECONDS = 900


class Deadline:
    """faulthandler's timer needs no GIL, so it also ends a test that is stuck in native code.

    Setting it starts a thread, which costs as much as a quick test. So it is set a little late,
    and left alone for as long as it is late enough.
    """

    def __init__(self, plan: PluginPlan, worker: str) -> None:
        self._seconds = plan.test_timeout
        self._slack = min(self._seconds / 10, 0.25)
        self._file = plan.stack_file(worker).open("w")
        self._due: float | None = None  # There is none while the worker waits for a test.
        self._fires = 0.0
        self._lock = threading.Lock()
        self._over = threading.Event()
        if self._seconds:
            threading.Thread(target=self._stop_when_idle, daemon=True).start()

    def _stop_when_idle(self) -> None:
        while not self._over.wait(self._slack):
            with self._lock:
                if self._due is None and self._fires:
                    self._stop()

    def _stop(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        self._fires = 0

    def _keep(self, due: float | None) -> None:
        with self._lock:
            self._due = due
            if self._seconds and due is not None and self._fires < due:
                self._fires = due + self._slack
                left = max(self._fires - time.monotonic(), 0.1)
                faulthandler.dump_traceback_later(left, exit=True, file=self._file)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        faulthandler.enable(self._file)
        self._keep(time.monotonic() + max(self._seconds, MIN_COLLECTION_SECONDS))
        try:
            return (yield)
        finally:
            self._keep(None)
            self._stop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if _sets_its_own(item.config):
            self._fires = 0
        self._keep(time.monotonic() + self._seconds)

    @pytest.hookimpl(trylast=True)
    def pytest_exception_interact(self) -> None:
        self._fires = 0  # pytest has just cancelled the timer.
        self._keep(self._due)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        self._keep(None)

    def pytest_unconfigure(self) -> None:
        self._over.set()
        self._stop()
        faulthandler.disable()
        self._file.close()


def _sets_its_own(config: pytest.Config) -> bool:
    """pytest's faulthandler_timeout uses the same timer, around each test."""
    has_plugin = config.pluginmanager.has_plugin("faulthandler")
    return has_plugin and float(config.getini("faulthandler_timeout") or 0) > 0
