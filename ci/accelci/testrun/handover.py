"""This module moves the tests that need more devices from phase one to phase two."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from accelci.records.model import PhaseResult, TestResult
from accelci.testrun.planning import PhasePlan, Takeover
from accelci_pytest.protocol import (
    AskedAboutDevices,
    Event,
    FilesSetAside,
    Handover,
    Outcome,
    PhaseTwoForecast,
)

# A test that passed has asked about devices if one of its subtests skipped.
_MOVABLE = (Outcome.SKIPPED, Outcome.COMPILED_ONLY, Outcome.LOWERED_ONLY, Outcome.PASSED)
_NO_PARAMETERS = "[NOTSET]"  # pytest skips a test of this name when its list of cases is empty.


class Settlement(NamedTuple):
    moved: list[TestResult]  # These are no longer in phase one.
    unskipped: list[TestResult]  # These modules gave tests after all.
    still_failed: list[TestResult]  # Their failure stands, since phase two did not run them.


def phase_two(planned: PhasePlan, events: Sequence[Event], single: PhaseResult) -> PhasePlan | None:
    """Add what phase two takes over. Return None if there is evidence that it has nothing to do."""
    if planned.only is not None:
        return planned
    movable = {test.id for test in single.tests if test.outcome in _MOVABLE}
    forecasts: dict[str | None, list[PhaseTwoForecast]] = defaultdict(list)
    deferred: dict[str | None, dict[str, None]] = defaultdict(dict)  # Each is an ordered set.
    for event in events:
        if isinstance(event, PhaseTwoForecast):
            forecasts[event.fresh_file].append(event)
        elif isinstance(event, AskedAboutDevices) and event.id in movable:
            deferred[event.fresh_file][event.id] = None

    def handover(file: str | None) -> Handover | None:
        own = forecasts[file]
        if own and not deferred[file] and not any(forecast.is_needed for forecast in own):
            return None
        return Handover([*deferred[file]], next((f.seen for f in own if f.seen is not None), None))

    # A file without a forecast has not started, which has failed the run already.
    of_files = {f: left for f in filter(None, list(forecasts)) if (left := handover(f))}
    set_aside = next((event for event in events if isinstance(event, FilesSetAside)), None)
    set_aside = set_aside and replace(set_aside, files=list(of_files))
    takeover = Takeover(handover(None), of_files, set_aside)
    return replace(planned, takeover=takeover) if takeover.shared or of_files else None


def settle(events: Sequence[Event], single: PhaseResult, multi: PhaseResult) -> Settlement:
    """Report each deferred test once, in phase two if it got there."""
    failures = {e.id: e.deferred_failure for e in events if isinstance(e, AskedAboutDevices)}
    later = {test.id: test for test in multi.tests}
    functions = {name.partition("[")[0] for name in later}
    moved, still_failed = [], []
    for test in single.tests:
        if test.id not in failures or test.outcome not in _MOVABLE:
            continue
        again = later.get(test.id)
        if failures[test.id] and (again is None or again.outcome is Outcome.SKIPPED):
            target = again or test
            target.outcome, target.message = Outcome.FAILED, failures[test.id]
            target.skip_reason = None
            still_failed.append(target)
        has_cases_now = test.id.endswith(_NO_PARAMETERS) and test.id.partition("[")[0] in functions
        if again or has_cases_now:
            moved.append(test)
    moved_ids = {test.id for test in moved}
    single.tests = [test for test in single.tests if test.id not in moved_ids]
    single.collected -= len(moved)
    return Settlement(moved, _drop_modules_that_gave_tests(single, multi), still_failed)


def _drop_modules_that_gave_tests(*phases: PhaseResult) -> list[TestResult]:
    """A module that skips with one count of devices may have run with the other."""
    collected = {t.id.partition("::")[0] for p in phases for t in p.tests + p.collection_errors}
    dropped = [m for phase in phases for m in phase.skipped_modules if m.id in collected]
    for phase in phases:
        phase.skipped_modules = [m for m in phase.skipped_modules if m.id not in collected]
    return dropped
