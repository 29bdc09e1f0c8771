"""This module finds the tests that may need more devices than phase one has.

The evidence is that some code asked which devices there are, of JAX or of the environment.
"""

import os
import sys
import sysconfig
import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import pytest

from accelci_pytest.imports import is_importing
from accelci_pytest.protocol import PluginPlan

# When these read a worker's variables, or when accelci asks JAX, no test's behaviour depends on it.
_OUR_OWN = ("accelci_pytest",)
_INFRASTRUCTURE = (
    *_OUR_OWN,
    "jax",
    "jaxlib",
    "libtpu",
    "jax_plugins",
    "_pytest",
    "xdist",
    "execnet",
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LEFT = "failed with few devices, and is left to phase two"


class DeviceQuestions:
    def __init__(self, plan: PluginPlan) -> None:
        self._plan = plan
        self._is_asking: list[bool] = []  # This has an entry for each block of `_listening`.
        self._collected_file: str | None = None
        self._files: set[str] = set()
        self._fixtures: set[str] = set()
        self.shared_code_has_asked = False  # Any test may use what a conftest or a helper found.
        self._watch_variables(set(plan.device_variables))

    @property
    def were_asked_while_collecting(self) -> bool:
        return self.shared_code_has_asked or bool(self._files)

    def _watch_variables(self, names: set[str]) -> None:
        questions, own = self, type(os.environ)

        class WatchedEnviron(own):  # type: ignore[misc, valid-type]
            def __getitem__(self, name: str) -> Any:
                if name in names:
                    questions._note_variable(sys._getframe(1))
                return super().__getitem__(name)

        os.environ.__class__ = WatchedEnviron

    def _note_variable(self, caller: FrameType) -> None:
        for frame, _ in traceback.walk_stack(caller):
            file = frame.f_code.co_filename
            if "site-packages" in file or not file.startswith((_STANDARD_LIBRARY, "<frozen")):
                if _package_of(frame) not in _INFRASTRUCTURE:
                    self.note(frame)
                return

    def note(self, caller: FrameType) -> None:
        if _package_of(caller) in _OUR_OWN:
            return
        frames = [frame for frame, _ in traceback.walk_stack(caller)]
        imported = next((f for f in frames if is_importing(f)), None)
        if imported and imported.f_code.co_filename != self._collected_file:
            self.shared_code_has_asked = True
        elif self._is_asking and not any(map(_keeps_its_result, frames)):
            self._is_asking[:] = [True] * len(self._is_asking)
        else:
            self.shared_code_has_asked = True

    @contextmanager
    def _listening(self) -> Iterator[None]:
        self._is_asking.append(False)
        try:
            yield
        finally:
            self._is_asking.pop()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        self._collected_file = str(collector.path)
        with self._listening():
            report = yield
            if self._is_asking[-1]:
                self._files.add(str(collector.path))
        if report.failed and self._plan.defers_failures and self._has_asked(collector):
            # Phase two collects it again, and reports it if it fails there too.
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, _LEFT)
        return report

    def _has_asked(self, node: pytest.Item | pytest.Collector) -> bool:
        return self.shared_code_has_asked or str(node.path) in self._files

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        with self._listening():
            try:
                return (yield)
            finally:
                if self._is_asking[-1]:
                    self._fixtures.add(fixturedef.argname)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        with self._listening():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        is_plain_skip = report.skipped and not hasattr(report, "wasxfail")
        is_plain_skip &= getattr(report, "accelci_was_cut_short", True)
        if not (is_plain_skip or report.failed) or report.when == "teardown":
            return report
        fixtures = self._fixtures.intersection(getattr(item, "fixturenames", ()))
        if any(self._is_asking) or fixtures or self._has_asked(item):
            report.accelci_asked_about_devices = True
            if report.failed and self._plan.defers_failures:
                report.accelci_deferred_failure = str(report.longrepr)
                report.outcome, report.longrepr = "skipped", (str(item.path), 1, _LEFT)
        return report


def _keeps_its_result(frame: FrameType) -> bool:
    """Later tests get a cached function's answer without asking."""
    function = frame.f_globals.get(frame.f_code.co_name)
    return hasattr(function, "cache_info") and _package_of(frame) not in _INFRASTRUCTURE


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
