"""This module sends each report to accelci as it arrives."""

import os
import time
from pathlib import Path
from typing import Any

import pytest

from accelci_pytest.protocol import FailureDetails, Outcome, PluginPlan, StageEnded

MAX_MESSAGE_LENGTH = 4000


class Outcomes:
    def __init__(self, plan: PluginPlan, config: pytest.Config) -> None:
        self._plan = plan
        self._setups: dict[str, tuple[float, float]] = {}
        self._root = config.rootpath
        self._start_dir = config.invocation_params.dir

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        outcome = _outcome_of(report)
        start, seconds, setup = getattr(report, "start", 0), report.duration, 0.0
        if (
            report.when == "setup" and outcome is None
        ):  # It goes with the call's event, to save time.
            self._setups[report.nodeid] = (start, seconds)
            return
        if report.nodeid in self._setups:
            start, setup = self._setups.pop(report.nodeid)
        if hasattr(report, "context"):  # The test's own report covers a subtest's time.
            seconds = 0
        if outcome or setup or seconds > 0.002:
            self._emit(report, outcome, start, seconds + setup, setup)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._emit(report, Outcome.ERROR, 0, 0, 0)

    def _emit(
        self, report: Any, outcome: Outcome | None, start: float, seconds: float, setup: float
    ) -> None:
        gateway = getattr(getattr(report, "node", None), "gateway", None)
        event = StageEnded(
            id=report.nodeid,
            outcome=outcome,
            start=start or time.time(),
            seconds=seconds,
            setup_seconds=setup,
            worker=gateway.id if gateway else "main",
            lane=gateway.spec.accelci_lane if gateway else 0,
            failure=self._failure(report) if report.failed else None,
            is_collection=report.when == "collect",
        )
        self._plan.emit(event)

    def _failure(self, report: Any) -> FailureDetails:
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
        return FailureDetails(message[:MAX_MESSAGE_LENGTH], str(place[0]), place[1])


def _outcome_of(report: pytest.TestReport) -> Outcome | None:
    """Return what one report says about its whole test, if it says anything."""
    if report.failed:
        return Outcome.ERROR if report.when in ("setup", "teardown") else Outcome.FAILED
    if hasattr(report, "wasxfail"):
        return Outcome.XFAILED if report.skipped else Outcome.XPASSED
    if report.skipped:
        is_subtest = hasattr(report, "context")
        return None if is_subtest else Outcome.SKIPPED
    return Outcome.PASSED if report.when == "call" else None
