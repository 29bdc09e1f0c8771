"""Sending each report to accelci as it arrives."""

import os
import time
from pathlib import Path
from typing import Any

import pytest

from accelci_pytest.plan import Plan

MAX_MESSAGE_LENGTH = 4000


class Outcomes:
    def __init__(self, plan: Plan, config: pytest.Config) -> None:
        self._plan = plan
        self._setups: dict[str, tuple[float, float]] = {}
        self._root = config.rootpath
        self._start_dir = config.invocation_params.dir

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        stage: str = report.when
        if report.failed:
            outcome = "error" if stage in ("setup", "teardown") else "failed"
        elif hasattr(report, "wasxfail"):
            outcome = "xfailed" if report.skipped else "xpassed"
        elif report.skipped and hasattr(report, "context"):  # One subtest, not the test.
            outcome = None
        else:
            outcome = report.outcome if report.skipped or stage == "call" else None
        start, seconds, setup = getattr(report, "start", 0), report.duration, 0.0
        if stage == "setup" and outcome is None:  # It goes with the call's event, to save time.
            self._setups[report.nodeid] = (start, seconds)
            return
        if report.nodeid in self._setups:
            start, setup = self._setups.pop(report.nodeid)
        if hasattr(report, "context"):  # The test's own report covers a subtest's time.
            seconds = 0
        if outcome or setup or seconds > 0.002:
            self._emit(report, outcome, seconds + setup, start, setup=setup)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._emit(report, "error", 0, 0, collecting=True)

    def _emit(
        self, report: Any, outcome: str | None, seconds: float, start: float, **more: float
    ) -> None:
        gateway = getattr(getattr(report, "node", None), "gateway", None)
        self._plan.emit(
            "report",
            id=report.nodeid,
            outcome=outcome,
            seconds=seconds,
            start=start or time.time(),
            worker=gateway.id if gateway else "main",
            lane=gateway.spec.accelci_lane if gateway else 0,
            **(self._failure(report) if report.failed else {}),
            **more,
        )

    def _failure(self, report: Any) -> dict[str, object]:
        crash = getattr(report.longrepr, "reprcrash", None)
        message = crash.message if crash else report.longreprtext
        file, line, _ = report.location
        place = (self._root / file, None if line is None else line + 1)
        # The deepest frame in the project's own files is the line that its owner wants.
        for entry in getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", ()):
            if frame := getattr(entry, "reprfileloc", None):
                path = Path(os.path.normpath(self._start_dir / frame.path))
                if path.is_relative_to(self._root) and "site-packages" not in path.parts:
                    place = (path, frame.lineno)
        place = getattr(report, "accelci_place", None) or place
        return {"message": message[:MAX_MESSAGE_LENGTH], "file": str(place[0]), "line": place[1]}
