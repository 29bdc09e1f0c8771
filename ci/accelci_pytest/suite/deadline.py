"""Record what a process is doing, so that another process can enforce its deadline."""

import faulthandler
import os
from collections.abc import Generator
from typing import Any

import pytest

from accelci_pytest.protocol import PluginPlan, activity
from accelci_pytest.protocol.activity import Activity


class Deadline:
    def __init__(self, plan: PluginPlan, process: str) -> None:
        # Neither file is ever closed, since the process may hang or crash as it exits.
        self._stamps = activity.StampWriter(plan.folder, process)
        self._stack = os.open(activity.stack_file(plan.folder, process), os.O_WRONLY | os.O_CREAT)
        self._is_worker = process != activity.MAIN
        self._test_start: float | None = None
        self._stamps.write(Activity.STARTING)
        # The handler needs no GIL, so it also shows a test that is stuck in native code.
        # Chaining to the default handler ends the process. Otherwise the test might wake and go on.
        faulthandler.register(activity.STACK_SIGNAL, self._stack, chain=True)

    def _record_crash_stacks(self) -> None:
        """Point faulthandler at the stack file. pytest resets it as it starts and as it ends."""
        if self._is_worker:
            faulthandler.enable(self._stack)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        self._record_crash_stacks()
        try:
            return (yield)
        finally:
            self._stamps.write(Activity.WAITING)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._test_start = activity.now()
        self._stamps.write(Activity.TESTING, self._test_start)
        try:
            return (yield)
        finally:
            self._test_start = None
            self._stamps.write(Activity.WAITING)

    def _within_the_test(self, doing: Activity) -> None:
        if self._test_start:
            self._stamps.write(doing, self._test_start)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if fixturedef.scope != "function":  # The last finalizer runs first.
                request.addfinalizer(lambda: self._within_the_test(Activity.ENDING_SHARED_FIXTURE))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef.scope != "function":
            self._within_the_test(Activity.TESTING)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self) -> None:
        self._stamps.write(Activity.WAITING)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        self._stamps.write(Activity.FINISHING)
        return (yield)

    def begin_to_exit(self) -> None:
        self._record_crash_stacks()
        self._stamps.write(Activity.EXITING)
