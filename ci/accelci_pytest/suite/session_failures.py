"""Notice the failures that belong to no single test, which a retry must not hide."""

from collections.abc import Callable, Generator
from typing import Any

import pytest

from accelci_pytest.protocol import PluginPlan, SessionEnded, SharedTeardownFailed, SuiteProblem

_NOT_FAILED = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
_FAILED_TESTS_CODES = (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERRUPTED)
_STOPPED = "pytest.exit(), a plugin or an interrupt stopped the session; see pytest's output."
_FAILED = "A conftest or a plugin failed the session; see pytest's output."


class SharedTeardowns:
    """Report the failed teardown of a shared fixture, which pytest blames on its last user."""

    def __init__(self, plan: PluginPlan) -> None:
        self._plan = plan
        self._has_torn_down_shared = False

    def pytest_sessionstart(self) -> None:
        """Watch the finalizers of classes, modules and the session too, which are also shared."""
        add = pytest.Collector.addfinalizer

        def add_watched(node: pytest.Collector, finalizer: Callable[[], object]) -> None:
            add(node, finalizer)
            add(node, lambda: setattr(self, "_has_torn_down_shared", True))

        setattr(pytest.Collector, "addfinalizer", add_watched)  # noqa: B010

    def pytest_runtest_logstart(self) -> None:
        self._has_torn_down_shared = False

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._has_torn_down_shared |= fixturedef.scope != "function"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        if report.failed and self._has_torn_down_shared and report.when != "call":
            self._plan.emit(SharedTeardownFailed(report.nodeid))
        return report


class _PytestsOwnStatus(int):
    """An exit status that pytest chose, as opposed to an equal one that a conftest has set."""


class ExitStatus:
    """Report code that fails the session by stopping it, setting its status or adding a failure.

    xdist ignores all of that in a worker, though the worker is where the tests have run.
    """

    def __init__(self, plan: PluginPlan, is_worker: bool) -> None:
        self._plan, self._is_worker = plan, is_worker
        self._session: pytest.Session | None = None
        self._failed_reports = 0
        self._has_bad_module = self._was_stopped = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed_reports += report.failed

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._failed_reports += report.failed
        self._has_bad_module |= report.failed

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest and xdist raise subclasses of KeyboardInterrupt when they stop for failed tests.
        self._was_stopped = excinfo.type in (KeyboardInterrupt, pytest.exit.Exception)

    def _is_stopped_early(self, session: pytest.Session) -> bool:
        if self._was_stopped:
            return session.exitstatus not in _NOT_FAILED
        is_at_maxfail = 0 < (session.config.getoption("maxfail") or 0) <= self._failed_reports
        is_interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        has_stopped = bool(session.shouldstop or session.shouldfail or is_interrupted)
        return has_stopped and not (is_at_maxfail or self._has_bad_module)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        own, self._session = session.exitstatus, session
        if self._is_stopped_early(session):
            self._plan.emit(SuiteProblem(_STOPPED))
        if not self._is_worker:
            prefix = session.config.getoption("junitprefix", None)
            self._plan.emit(SessionEnded(self._plan.fresh_file, int(own), prefix))
        elif own == pytest.ExitCode.INTERNAL_ERROR:
            self._plan.emit(SuiteProblem("A worker had an internal error; see pytest's output."))
        if own:
            session.exitstatus = _PytestsOwnStatus(own)
        self.report_if_changed()  # Any hook from here on may end the process at once.
        try:
            return (yield)
        except pytest.exit.Exception as stop:
            if stop.returncode not in (None, *_NOT_FAILED):
                self._plan.emit(SuiteProblem(_STOPPED))
            raise
        finally:
            self.report_if_changed()

    def report_if_changed(self) -> None:
        if session := self._session:
            status = session.exitstatus
            is_set = not isinstance(status, _PytestsOwnStatus) and status not in _NOT_FAILED
            if is_set or session.testsfailed > self._failed_reports:
                self._plan.emit(SuiteProblem(_FAILED))

    def is_for_failed_tests(self, status: int) -> bool:
        return status in _FAILED_TESTS_CODES and isinstance(status, _PytestsOwnStatus)
