"""Send each report to accelci as it arrives, uncut, since accelci redacts before it truncates."""

import os
import time
from pathlib import Path
from typing import Any

import pytest

from accelci_pytest.protocol import (
    AskedAboutDevices,
    MayHaveRounded,
    Outcome,
    PluginPlan,
    Repeated,
    ReportDetails,
    StageEnded,
    installed_files,
)
from accelci_pytest.suite.attempts import has_failed, message_of

_MAX_FRAMES = 5
_NEGLIGIBLE_SECONDS = 0.002


class Outcomes:
    def __init__(self, plan: PluginPlan, config: pytest.Config) -> None:
        self._plan = plan
        self._setups: dict[str, tuple[float, float]] = {}
        # By test: the report of a skipped subtest, or None once any of its subtests has run.
        self._skipped_subtests: dict[str, pytest.TestReport | None] = {}
        self._awaiting_rerun: set[str] = set()
        self._root = config.rootpath
        self._start_dir = config.invocation_params.dir

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._note_reruns(report)
        outcome = _outcome_of(report)
        start, seconds, setup = getattr(report, "start", 0), report.duration, 0.0
        if report.when == "setup" and outcome is None:
            # A passed set-up is sent with the call's event, which saves a write.
            self._setups[report.nodeid] = (start, seconds)
            return
        if report.nodeid in self._setups:
            start, setup = self._setups.pop(report.nodeid)
        if hasattr(report, "context"):  # The test's own report covers a subtest's time.
            seconds = 0
            has_run = self._skipped_subtests.get(report.nodeid, report) is None
            is_skip = report.skipped and not has_run and outcome is None
            self._skipped_subtests[report.nodeid] = report if is_skip else None
        elif skip := self._skipped_subtests.pop(report.nodeid, None):
            if outcome is Outcome.PASSED:
                report, outcome = skip, Outcome.SKIPPED
        if outcome or setup or seconds > _NEGLIGIBLE_SECONDS or report.skipped:
            self._emit(report, outcome, start, seconds + setup, setup)

    def _note_reruns(self, report: pytest.TestReport) -> None:
        """Emit `Repeated` when a rerun plugin starts another attempt at a test.

        Reruns are tracked here too, since after a crash the new worker knows of no earlier attempt.
        """
        failure = getattr(report, "accelci_earlier_failure", None)
        if failure or (report.when == "setup" and report.nodeid in self._awaiting_rerun):
            self._awaiting_rerun.discard(report.nodeid)
            self._plan.emit(Repeated(report.nodeid, failure))
        if has_failed(report) and not report.failed:
            self._awaiting_rerun.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        outcome = getattr(report, "accelci_stand_in_outcome", None)
        if outcome and not hasattr(report, "context"):
            return outcome, outcome[0], outcome.upper()
        return None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._emit(report, Outcome.ERROR if report.failed else _outcome_of(report), 0, 0, 0)

    def _emit(
        self, report: Any, outcome: Outcome | None, start: float, seconds: float, setup: float
    ) -> None:
        gateway = getattr(getattr(report, "node", None), "gateway", None)
        lane = gateway.spec.accelci_lane if gateway else None
        event = StageEnded(
            id=report.nodeid,
            outcome=outcome,
            start=start or time.time(),
            seconds=seconds,
            setup_seconds=setup,
            worker=self._plan.worker_title(gateway.id if gateway else "main"),
            lane=self._plan.first_lane + (lane or 0),
            details=self._details(report),
            is_collection=report.when == "collect",
            skip_reason=_skip_reason(report, outcome),
        )
        self._plan.emit(event)
        if hasattr(report, "accelci_asked_about_devices"):
            failure = getattr(report, "accelci_deferred_failure", None)
            self._plan.emit(AskedAboutDevices(report.nodeid, failure, self._plan.fresh_file))
        if hasattr(report, "accelci_may_have_rounded"):
            self._plan.emit(MayHaveRounded(report.nodeid))

    def _details(self, report: Any) -> ReportDetails | None:
        reason = getattr(report, "accelci_stand_in_reason", None)
        if not (has_failed(report) or reason):
            return None
        is_tpu_failure = hasattr(report, "accelci_is_tpu_failure")
        cause = None if is_tpu_failure else getattr(report, "accelci_cause", None)
        message = reason or cause or message_of(report)
        entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", ())
        places = filter(None, (getattr(entry, "reprfileloc", None) for entry in entries))
        traceback = [(place.path, place.lineno) for place in places]
        if cause:
            traceback = getattr(report, "accelci_traceback", traceback)
        paths = ((Path(os.path.normpath(self._start_dir / f)), line) for f, line in traceback[::-1])
        frames = [
            (str(path), line)
            for path, line in paths
            if path.is_relative_to(self._root)
            and not installed_files.is_installed(str(path))
            and not path.name.startswith("<")  # Code without a file, such as <string>.
        ]
        file, line, _ = report.location
        own = (str(self._root / file), None if line is None else line + 1)
        # The innermost frame in the project's own files is the most useful line to show.
        place = getattr(report, "accelci_place", None) or next(iter(frames), own)
        return ReportDetails(message, place[0], place[1], frames[:_MAX_FRAMES], is_tpu_failure)


def _skip_reason(report: Any, outcome: Outcome | None) -> str | None:
    if outcome is Outcome.XFAILED and report.when == "setup":
        reason = f"xfail before it ran: {report.wasxfail.removeprefix('[NOTRUN]').strip()}"
    elif outcome is Outcome.SKIPPED:
        given = report.longrepr
        text = given[2] if isinstance(given, tuple | list) else given
        reason = str(text).removeprefix("Skipped: ")
    else:
        return None
    return reason.strip()


def _outcome_of(report: pytest.TestReport | pytest.CollectReport) -> Outcome | None:
    """Return what one report says about its whole test, if it says anything."""
    if has_failed(report):
        return Outcome.ERROR if report.when in ("setup", "teardown") else Outcome.FAILED
    if outcome := getattr(report, "accelci_stand_in_outcome", None):
        return Outcome(outcome)
    if hasattr(report, "wasxfail"):
        return Outcome.XFAILED if report.skipped else Outcome.XPASSED
    if report.skipped:
        is_subtest = hasattr(report, "context") and not hasattr(report, "accelci_deferred_failure")
        return None if is_subtest else Outcome.SKIPPED
    return Outcome.PASSED if report.when == "call" else None
