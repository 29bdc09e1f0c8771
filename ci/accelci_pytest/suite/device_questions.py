"""Find the tests that may need more devices than phase one has.

Once any code in a process has asked JAX or the environment which devices there are, it may have
cached the answer. So every later test of that process may depend on it.
"""

import os
import sys
import sysconfig
import traceback
from collections.abc import Generator
from types import FrameType
from typing import Any

import pytest

from accelci_pytest.protocol import PluginPlan, installed_files
from accelci_pytest.suite.attempts import message_of

# No test's behaviour depends on what accelci asks JAX, or on these packages reading the variables.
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
_DEFERRAL_REASON = "failed with few devices, and is left to phase two"


class DeviceQuestions:
    def __init__(self, plan: PluginPlan) -> None:
        self._plan = plan
        self.has_asked_here = "jax" in sys.modules  # A plugin that imported it may have asked.
        self._watch_variables(set(plan.device_variables))

    @property
    def has_asked(self) -> bool:
        return self.has_asked_here or self._plan.subprocess_question_file().exists()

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
            is_standard = file.startswith((_STANDARD_LIBRARY, "<frozen"))
            if installed_files.is_installed(file) or not is_standard:
                if _package_of(frame) not in _INFRASTRUCTURE:
                    self.note(frame)
                return

    def note(self, caller: FrameType) -> None:
        self.has_asked_here |= _package_of(caller) not in _OUR_OWN

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if report.failed and self.has_asked and self._plan.defers_failures:
            self._leave_to_phase_two(report, collector)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        # `pytest.xfail()` and `run=False` keep the test from running, as a skip does.
        is_aborted = call.excinfo is not None and call.excinfo.errisinstance(pytest.xfail.Exception)
        is_skip = report.skipped and (is_aborted or not hasattr(report, "wasxfail"))
        is_skip &= getattr(report, "accelci_was_cut_short", True)
        if (is_skip or report.failed) and report.when != "teardown":
            if self.has_asked:
                self._leave_to_phase_two(report, item)
        return report

    def _leave_to_phase_two(self, report: Any, node: pytest.Item | pytest.Collector) -> None:
        report.accelci_asked_about_devices = True
        if report.failed and self._plan.defers_failures:
            # pytest will print no traceback, so the message has one after the cause.
            cause = getattr(report, "accelci_cause", None) or message_of(report)
            texts = dict.fromkeys([cause, str(report.longrepr)])
            report.accelci_deferred_failure = "\n\n".join(texts)
            report.outcome, report.longrepr = "skipped", (str(node.path), 1, _DEFERRAL_REASON)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
