"""This module moves the tests that need more devices from phase one to phase two."""

from collections.abc import Sequence
from pathlib import Path

from accelci.records import junit
from accelci.records.model import PhaseResult, TestResult
from accelci_pytest.protocol import AskedAboutDevices, Event, Handover, Outcome, PhaseTwoForecast


def from_phase_one(events: Sequence[Event], single: PhaseResult) -> Handover | None:
    """Return what phase two takes over, or None if there is evidence that it has nothing to do."""
    forecasts = [event for event in events if isinstance(event, PhaseTwoForecast)]
    asked = {event.id for event in events if isinstance(event, AskedAboutDevices)}
    deferred = [t.id for t in single.tests if t.id in asked and t.outcome is Outcome.SKIPPED]
    if forecasts and not deferred and not any(forecast.is_needed for forecast in forecasts):
        return None
    return Handover(deferred, next((f.seen for f in forecasts if f.seen is not None), None))


def settle(
    events: Sequence[Event], single: PhaseResult, multi: PhaseResult, single_junit: Path
) -> list[TestResult]:
    """Report each deferred test once, in phase two if it got there.

    Return the tests whose failure in phase one stands, since phase two did not run them.
    """
    failures = {e.id: e.deferred_failure for e in events if isinstance(e, AskedAboutDevices)}
    later = {test.id: test for test in multi.tests}
    moved, still_failed = [], []
    for test in single.tests:
        if test.id not in failures or test.outcome is not Outcome.SKIPPED:
            continue
        again = later.get(test.id)
        if failures[test.id] and (again is None or again.outcome is Outcome.SKIPPED):
            target = again or test
            target.outcome, target.message = Outcome.FAILED, failures[test.id]
            still_failed.append(target)
        if again:
            moved.append(test)
    moved_ids = {test.id for test in moved}
    single.tests = [test for test in single.tests if test.id not in moved_ids]
    single.collected -= len(moved)
    junit.remove(single_junit, moved)
    return still_failed
