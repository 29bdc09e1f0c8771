"""Attach a failure's cause to its report, when pytest's own text does not start with it.

A summary may show only the first line of a message, so that line has to name the cause.
"""

import re
import traceback
from collections.abc import Generator
from typing import Any

import pytest

from accelci_pytest.protocol import RAISED_BY_DEPENDENCY, installed_files

_IMPORT_MACHINERY = re.compile(r"(_pytest|pluggy|importlib|_frozen_importlib\w*|accelci_pytest)\b")


class FailureCauses:
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        report = yield
        excinfo = getattr(getattr(report, "call", None), "excinfo", None)
        if excinfo and report.failed:
            error = excinfo.value
            cause = error.__cause__ if isinstance(error, pytest.Collector.CollectError) else error
            # pytest explains its own errors well, such as two test files with one name.
            if isinstance(cause, Exception) and not type(cause).__module__.startswith("_pytest"):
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
    lines = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _IMPORT_MACHINERY.match(str(frame.f_globals.get("__name__")))
    ]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        lines.append((error.filename, error.lineno))
    return f"{type(error).__name__}: {error}{dependency_note(error)}", lines


def dependency_note(error: BaseException) -> str:
    """Return a line that names the dependency whose import raised the error, if there is one."""
    modules = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "<module>"
    ]
    if not modules or not installed_files.is_installed(modules[-1][0]):
        return ""
    file, line = modules[-1]
    return f"\n{RAISED_BY_DEPENDENCY} {installed_files.without_folder(file)}:{line}."
