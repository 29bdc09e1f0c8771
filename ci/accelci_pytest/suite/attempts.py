"""Notice when a rerun plugin tries a failed test again, whichever plugin it is."""

from collections.abc import Generator
from typing import Any

import pytest


def has_failed(report: pytest.TestReport | pytest.CollectReport) -> bool:
    """Tell whether a report is a failure, even if a rerun plugin calls its outcome `rerun`."""
    return not (report.passed or report.skipped)


def message_of(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longrepr)


class Attempts:
    """Detect a rerun as a second set-up within one `pytest_runtest_protocol`."""

    def __init__(self) -> None:
        self._failed: Any = None
        self._earlier_failure: str | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._failed = self._earlier_failure = None
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)  # A plugin further out may hide the failure.
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        if report.failed:
            self._failed = report
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        failed, self._failed = self._failed, None
        if failed and not failed.skipped:  # An `xfail` has become a skip by now.
            self._earlier_failure = message_of(failed)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._earlier_failure:
            report.accelci_earlier_failure, self._earlier_failure = self._earlier_failure, None
