"""Move the tests that need more devices to phase two, and give each test one outcome in the end."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from accelci import terminal_text
from accelci.account import exit_codes
from accelci.account.tally import MAX_MESSAGE_LENGTH
from accelci.known_secrets import Secrets
from accelci.records.model import PhaseResult, TestResult
from accelci.testrun.planning import PhasePlan, Takeover
from accelci_pytest.protocol import (
    AskedAboutDevices,
    Event,
    FilesSetAside,
    Handover,
    Outcome,
    PhaseName,
    PhaseTwoForecast,
    PhaseTwoLeftOut,
)

# The outcomes with which a test may move to phase two. PASSED is for a test with a skipped subtest.
_MOVABLE = (
    Outcome.SKIPPED,
    Outcome.XFAILED,
    Outcome.COMPILED_ONLY,
    Outcome.LOWERED_ONLY,
    Outcome.PASSED,
)
_NO_PARAMETERS = "[NOTSET]"  # pytest skips a test of this name when its list of cases is empty.
_DESELECTED = "phase one left it to phase two, where it was deselected"


@dataclass
class Settlement:
    """How each phase's final results differ from what its pytest reported."""

    gone: dict[PhaseName, list[TestResult]] = field(default_factory=lambda: defaultdict(list))
    restated: set[str] = field(default_factory=set)


def phase_two(planned: PhasePlan, events: Sequence[Event], single: PhaseResult) -> PhasePlan | None:
    """Plan what phase two takes over. Return None if phase one shows that there is nothing."""
    if planned.only is not None:
        return planned
    movable = {test.id for test in single.tests if test.outcome in _MOVABLE}
    forecasts: dict[str | None, list[PhaseTwoForecast]] = defaultdict(list)
    deferred: dict[str | None, dict[str, None]] = defaultdict(dict)  # Used as ordered sets.
    for event in events:
        if isinstance(event, PhaseTwoForecast):
            forecasts[event.fresh_file].append(event)
        elif isinstance(event, AskedAboutDevices) and event.id in movable:
            deferred[event.fresh_file][event.id] = None

    def handover(file: str | None) -> Handover | None:
        own = forecasts[file]
        if own and not deferred[file] and not any(forecast.is_needed for forecast in own):
            return None
        seen = next((forecast.seen for forecast in own if forecast.seen is not None), None)
        marked = [name for forecast in own for name in forecast.marked]
        return Handover(marked, list(deferred[file]), seen)

    # A file without a forecast has not started, which has failed the run already.
    of_files = {file: left for file in list(forecasts) if file and (left := handover(file))}
    set_aside = next((event for event in events if isinstance(event, FilesSetAside)), None)
    if set_aside:
        set_aside = replace(set_aside, files=list(of_files))
    takeover = Takeover(handover(None), of_files, set_aside)
    return replace(planned, takeover=takeover) if takeover.shared or of_files else None


def deferred_failures(events: Sequence[Event]) -> dict[str, str]:
    """Return the message of each failure that phase one has left to phase two, by the test's id."""
    asked = (event for event in events if isinstance(event, AskedAboutDevices))
    return {event.id: event.deferred_failure for event in asked if event.deferred_failure}


def saved_by_phase_two(events: Sequence[Event], multi: PhaseResult) -> list[TestResult]:
    """List the tests that failed with few devices, and have not failed with all."""
    failed = deferred_failures(events)
    return [t for t in multi.tests if t.id in failed and not (t.outcome.is_bad or t.was_skipped)]


def settle(
    events: Sequence[Event],
    single: PhaseResult,
    multi: PhaseResult,
    secrets: Secrets,
    flaky_deferrals: Mapping[str, Outcome],
) -> Settlement:
    """Change both phases' results in place, so that each test has one outcome.

    `flaky_deferrals` has the outcome for each test whose failure was deferred to phase two, but
    which then passed with few devices too.
    """
    settled = Settlement()
    _account_for_marked(events, multi, settled)
    _count_unreached_once(events, single, multi, settled)
    _keep_deferred_failures(events, single, multi, secrets, flaky_deferrals, settled)
    _report_once(events, single, multi, settled)
    _drop_skips_of_collected_modules((single, multi), settled)
    return settled


def _function(test: str) -> str:
    module, _, name = test.partition("::")
    return f"{module}::{name.partition('[')[0]}"


def _account_for_marked(events: Sequence[Event], multi: PhaseResult, settled: Settlement) -> None:
    """Give an outcome to each test that phase one left to phase two, which then did not take it."""
    marked = {t: None for e in events if isinstance(e, PhaseTwoForecast) for t in e.marked}
    left_out = [event for event in events if isinstance(event, PhaseTwoLeftOut)]
    taken = {test.id for test in multi.tests}.union(multi.not_run)
    taken.update(*(event.of_other_shards for event in left_out))
    deselected = {name for event in left_out for name in event.deselected}
    # With more devices, a parametrized function may have other cases than phase one collected.
    with_new_cases = set(map(_function, taken.difference(marked)))
    for name in marked:
        if name in taken or _function(name) in with_new_cases:
            continue
        skipped = (m for m in multi.skipped_modules if name.startswith((f"{m.id}::", f"{m.id}/")))
        if module := next(skipped, None):
            multi.tests.append(replace(module, id=name, start=0))
        elif name in deselected:
            multi.tests.append(TestResult(name, Outcome.SKIPPED, skip_reason=_DESELECTED))
        else:
            multi.not_run.append(name)
        settled.restated.add(name)
        multi.collected += 1
        if multi.tests_in_all_shards is not None:
            multi.tests_in_all_shards += 1


def _count_unreached_once(
    events: Sequence[Event], single: PhaseResult, multi: PhaseResult, settled: Settlement
) -> None:
    """Count a moved test that phase two did not reach as not run, or else as failed in phase one.

    A failure with few devices proves little. So it is dropped if phase two stopped at --maxfail,
    and kept only if that phase was cut short and may have nothing else to show.
    """
    has_failures = any(test.outcome.is_bad for test in multi.tests)
    is_at_maxfail = has_failures and multi.pytest_exit_code in exit_codes.FOR_FAILED_TESTS
    unreached = set(multi.not_run)
    moved = [test for test in single.tests if test.id in unreached and test.outcome in _MOVABLE]
    failed = set() if is_at_maxfail else deferred_failures(events).keys() & {t.id for t in moved}
    settled.gone[single.name] += [test for test in moved if test.id not in failed]
    multi.not_run = [name for name in multi.not_run if name not in failed]
    multi.collected -= len(failed)


def _keep_deferred_failures(
    events: Sequence[Event],
    single: PhaseResult,
    multi: PhaseResult,
    secrets: Secrets,
    flaky_deferrals: Mapping[str, Outcome],
    settled: Settlement,
) -> None:
    """Restore each failure that was deferred to phase two, if it is flaky or did not run there."""
    failures = deferred_failures(events)
    later = {test.id: test for test in multi.tests}

    def fail(test: TestResult, outcome: Outcome) -> None:
        message = secrets.hide(terminal_text.without_colour(failures[test.id]))
        test.message = message[:MAX_MESSAGE_LENGTH]
        test.outcome, test.skip_reason = outcome, None
        settled.restated.add(test.id)

    gone = {test.id for test in settled.gone[single.name]}
    for test in single.tests:
        if test.id in flaky_deferrals:
            fail(test, flaky_deferrals[test.id])
        elif test.id in failures and test.outcome in _MOVABLE and test.id not in gone:
            if (again := later.get(test.id)) is None or again.was_skipped:
                fail(again or test, Outcome.FAILED)
    still_skipped = {module.id for module in multi.skipped_modules if module.was_skipped}
    for module in [m for m in single.skipped_modules if m.id in still_skipped & failures.keys()]:
        fail(module, Outcome.ERROR)
        single.skipped_modules.remove(module)
        single.collection_errors.append(module)


def _report_once(
    events: Sequence[Event], single: PhaseResult, multi: PhaseResult, settled: Settlement
) -> None:
    """For a test that ran in both phases, keep the later result, unless only the first failed."""
    later = {test.id: test for test in multi.tests}
    functions = set(map(_function, later))
    deferred = {event.id for event in events if isinstance(event, AskedAboutDevices)}
    for test in single.tests:
        again = later.get(test.id)
        has_failed = test.outcome.is_bad or test.outcome is Outcome.FLAKY
        if again and has_failed and not again.outcome.is_bad:
            settled.gone[multi.name].append(again)
        elif again:
            settled.gone[single.name].append(test)
        elif test.id in deferred and test.id.endswith(_NO_PARAMETERS):
            if _function(test.id) in functions:
                settled.gone[single.name].append(test)
    for phase in (single, multi):
        gone = {test.id for test in settled.gone[phase.name]}
        phase.tests = [test for test in phase.tests if test.id not in gone]
        phase.collected -= len(gone)


def _drop_skips_of_collected_modules(phases: Sequence[PhaseResult], settled: Settlement) -> None:
    # A module that skips with one device count may have been collected with the other.
    collected = {t.id.partition("::")[0] for p in phases for t in p.tests + p.collection_errors}
    for phase in phases:
        settled.gone[phase.name] += [m for m in phase.skipped_modules if m.id in collected]
        phase.skipped_modules = [m for m in phase.skipped_modules if m.id not in collected]
