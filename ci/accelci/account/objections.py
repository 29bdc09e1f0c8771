"""Find the reasons to fail a finished phase or rank."""

from collections.abc import Iterator

from accelci.account import exit_codes
from accelci.errors import AccelciError, CheckFailed, Unavailable
from accelci.records.model import PhaseResult, describe_counts
from accelci_pytest.protocol import Outcome

_MAX_NAMED = 3


class TestsFailed(CheckFailed):
    """Tests ran and failed, which is the only kind of failure that `allow-failure` excuses."""


def other_failures(phase: PhaseResult, place: str, may_leave_tests: bool) -> Iterator[AccelciError]:
    """Yield what went wrong apart from failed tests. `place` is as in "in phase single"."""
    yield from map(CheckFailed, phase.problems)
    code, counts = phase.pytest_exit_code, phase.counts
    if code is not None and code < 0:
        yield Unavailable(f"Signal {-code} ended pytest {place}. Out of memory?")
    elif code == exit_codes.INTERNAL_ERROR:
        yield Unavailable(f"pytest had an internal error {place}; see above.")
    elif code not in (*exit_codes.NOT_FAILED, *exit_codes.FOR_FAILED_TESTS):
        yield CheckFailed(f"pytest exited with {code} {place}.")
    if not may_leave_tests and (counts[Outcome.NOT_RUN] or counts[Outcome.UNFINISHED]):
        is_at_maxfail = code in exit_codes.FOR_FAILED_TESTS and any(o.is_bad for o in counts)
        lost = [t.id for t in phase.tests if t.outcome is Outcome.UNFINISHED] + phase.not_run
        names = ", ".join(lost[:_MAX_NAMED])
        if len(lost) > _MAX_NAMED:
            names += ", ..."
        error_type = TestsFailed if is_at_maxfail else CheckFailed
        yield error_type(
            f"pytest stopped without running every test: {describe_counts(counts)}. "
            f"No outcome {place} for {names}"
        )
