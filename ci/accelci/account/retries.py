"""Choose the tests to retry and merge the results. A retry excuses only a test's own failure."""

from collections.abc import Iterable

from accelci.account import objections
from accelci.account.events import failed_shared_teardowns
from accelci.records.model import PhaseResult
from accelci_pytest.protocol import Event, Outcome


def candidates(phase: PhaseResult, events: Iterable[Event]) -> list[str]:
    # Any user of a shared fixture may have broken its teardown, and a retry would not run them all.
    shared = failed_shared_teardowns(events)
    return [test.id for test in phase.tests if test.outcome.is_bad and test.id not in shared]


def merge(phase: PhaseResult, retry: PhaseResult) -> None:
    """Mark the tests that passed in the retry as flaky, and add its problems to the phase's."""
    passed = {test.id for test in retry.tests if test.outcome in (Outcome.PASSED, Outcome.FLAKY)}
    for test in phase.tests:
        if test.id in passed and test.outcome.is_bad:
            test.outcome = Outcome.FLAKY
    # A test that the retry did not get to has still failed.
    found = objections.other_failures(retry, "in a retry", may_leave_tests=True)
    problems = list(map(str, found))
    problems += [f"{module.id} did not import in a retry." for module in retry.collection_errors]
    phase.problems += [problem for problem in problems if problem not in phase.problems]
