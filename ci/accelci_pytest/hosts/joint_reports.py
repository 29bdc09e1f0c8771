"""Merge the hosts' reports after each test's body and teardown, and end their sessions together."""

import contextlib
import sys
from collections.abc import Generator
from typing import Any

import pytest

from accelci_pytest.hosts import merging
from accelci_pytest.hosts.lockstep import SESSION, Lockstep
from accelci_pytest.protocol import PluginPlan, SuiteProblem

_NOT_FAILURES = (pytest.skip.Exception, pytest.xfail.Exception)


class JointReports:
    def __init__(self, plan: PluginPlan, lockstep: Lockstep) -> None:
        self._plan, self._lockstep = plan, lockstep
        self._is_in_call = False
        self._failed_subtest: dict[str, Any] | None = None  # The first, ready for the journal.
        self._stop: str | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        self._is_in_call = True
        self._lockstep.unreported_failure = lambda: _failure_of_test_case(item)
        try:
            return (yield)
        finally:
            self._is_in_call = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        if self._is_in_call:  # A subtest's report. The hosts may have different subtests.
            if report.failed:
                result = merging.encode(item.config, report, has_diverged=False, has_raised=True)
                self._failed_subtest = self._failed_subtest or result
                merging.name_host(report, self._lockstep.host)
        elif not (report.when == "setup" and report.passed) or item.config.getoption("setuponly"):
            self._merge(item, report, has_raised=call.excinfo is not None)
        return report

    def _merge(self, item: pytest.Item, report: Any, has_raised: bool) -> None:
        lockstep, config = self._lockstep, item.config
        subtest, self._failed_subtest = self._failed_subtest, None
        is_expected = report.skipped and hasattr(report, "wasxfail")
        # The test may have caught the divergence, or it was excused as a stand-in's wrong value.
        if lockstep.divergence and not (report.failed or is_expected):
            merging.fail(report, lockstep.divergence)
        own = merging.encode(config, report, bool(lockstep.divergence), has_raised)
        if subtest and not report.failed:
            own = subtest
        if lockstep.has_shared_programs and not report.failed:
            _finish_programs()
        step = f"the teardown of {item.nodeid}" if report.when == "teardown" else item.nodeid
        results = lockstep.end_step(step, own)
        reports = [merging.decode(config, host, result) for host, result in enumerate(results)]
        merging.merge_into(report, lockstep.host, reports)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._stop = excinfo.exconly()

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except Exception as error:
            if host := self._lockstep.host:  # Host 0's own ending is accounted for already.
                self._plan.emit(SuiteProblem(f"Host {host} failed as its session ended: {error!r}"))
            raise
        finally:
            self._lockstep.end_step(SESSION, {"failure": self._stop})


def _finish_programs() -> None:
    """Wait for running programs, so that one which a peer never started hangs this very test."""
    with contextlib.suppress(Exception):  # The test may have expected a program's error.
        sys.modules["jax"].effects_barrier()


def _failure_of_test_case(item: pytest.Item) -> str | None:
    """Return the failure of a `unittest.TestCase` that pytest has not reported yet.

    unittest first runs `tearDown`, which may wait at a barrier.
    """
    errors = getattr(item, "_excinfo", None)
    if not errors or item.get_closest_marker("xfail") or errors[0].errisinstance(_NOT_FAILURES):
        return None
    return str(errors[0].exconly().partition("\n")[0])
