"""Let a retry excuse a test's own failure, and nothing else."""

from collections.abc import Iterable

from accelci.account import objections
from accelci.records.model import PhaseResult
from accelci_pytest.protocol import Event, Outcome, SharedTeardownFailed


def candidates(phase: PhaseResult, events: Iterable[Event]) -> list[str]:
    # Such a teardown has judged other tests too, which a retry would leave out.
    shared = {event.id for event in events if isinstance(event, SharedTeardownFailed)}
    return [test.id for test in phase.tests if test.outcome.is_bad and test.id not in shared]


def merge(phase: PhaseResult, retry: PhaseResult) -> None:
    """A test that has passed now is flaky. Whatever else went wrong in the retry counts too."""
    passed = {test.id for test in retry.tests if test.outcome in (Outcome.PASSED, Outcome.FLAKY)}
    for test in phase.tests:
        if test.id in passed and test.outcome.is_bad:
            test.outcome = Outcome.FLAKY
    # A test that the retry did not get to has still failed.
    found = objections.beyond_failed_tests(retry, "in a retry", may_leave_tests=True)
    problems = list(map(str, found))
    problems += [f"{module.id} did not import in a retry." for module in retry.collection_errors]
    phase.problems += [problem for problem in problems if problem not in phase.problems]
