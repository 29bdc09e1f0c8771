"""Mark where other plugins' reports are in pytest's output, for accelci to show."""

from collections.abc import Generator
from typing import Any

import pytest

from accelci_pytest.protocol import REPORTS_END, REPORTS_START


class ReportMarks:
    # pytest prints failures and warnings in a wrapper of its own, which stays outside this one.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, object, object]:
        terminalreporter.write_line(f"\n{REPORTS_START}")
        try:
            return (yield)
        finally:
            terminalreporter.write_line(f"\n{REPORTS_END}")
