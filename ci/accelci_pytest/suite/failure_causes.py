"""Attach a failure's cause to its report, when pytest's own text does not start with it.

A summary may show only the first line of a message, so that line has to name the cause.
"""

import traceback
from collections.abc import Generator
from typing import Any

import pytest

_IMPORT_MACHINERY = ("_pytest", "pluggy", "importlib", "_frozen_importlib", "accelci_pytest")


class FailureCauses:
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        report = yield
        excinfo = getattr(getattr(report, "call", None), "excinfo", None)
        if excinfo and excinfo.errisinstance(pytest.Collector.CollectError):
            cause = excinfo.value.__cause__
            # pytest explains its own errors well, such as two test files with one name.
            if cause and not type(cause).__module__.startswith("_pytest"):
                report.accelci_cause, report.accelci_traceback = _of_failed_import(cause)
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        if report.failed and (lookup_error := getattr(report.longrepr, "errorstring", None)):
            report.accelci_cause = lookup_error.partition("\n available fixtures")[0]
        elif report.failed and hasattr(report.longrepr, "reprlocation_lines"):
            lines = (line for _, lines in report.longrepr.reprlocation_lines for line in lines)
            report.accelci_cause = "\n".join(["A doctest failed.", *lines])
        return report


def _of_failed_import(error: BaseException) -> tuple[str, list[tuple[str, int]]]:
    """Return the error's message, and the lines that led to it, outermost first."""
    message = f"{type(error).__name__}: {error}"
    lines = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not str(frame.f_globals.get("__name__")).startswith(_IMPORT_MACHINERY)
    ]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        lines.append((error.filename, error.lineno))
    if lines and "site-packages/" in (innermost := "{}:{}".format(*lines[-1])):
        message += f"\nA dependency raised it, at {innermost.rpartition('site-packages/')[2]}."
    return message, lines
