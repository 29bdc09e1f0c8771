"""This module judges whether a finished run tested what was asked, and passed."""

from accelci.errors import CheckFailed, Unavailable
from accelci.records.model import Record, RunStatus, describe_counts
from accelci.testrun.planning import SuitePlan
from accelci_pytest.protocol import Outcome

_PYTEST_FAILED, _PYTEST_NO_TESTS = 1, 5


class TestsFailed(CheckFailed):
    """Tests ran and failed, which is the only kind of failure that `allow-failure` excuses."""


def judge(plan: SuitePlan, record: Record) -> None:
    counts = record.counts
    if record.failures:
        raise TestsFailed(f"Tests failed: {describe_counts(counts)}.")
    for phase in record.phases:
        if phase.problems:
            raise TestsFailed(phase.problems[0])
        code = phase.pytest_exit_code
        if code is not None and code < 0:
            raise Unavailable(f"Signal {-code} ended pytest in phase {phase.name}. Out of memory?")
        if code not in (0, _PYTEST_NO_TESTS):
            kind = TestsFailed if code == _PYTEST_FAILED else CheckFailed
            raise kind(f"pytest exited with {code} in phase {phase.name}.")
    if plan.only_lists:
        record.status = RunStatus.LISTED
        return
    if counts[Outcome.NOT_RUN] or counts[Outcome.UNFINISHED]:
        raise CheckFailed(f"pytest stopped without running every test: {describe_counts(counts)}.")
    tests = [test.id for test in record.tests]
    ran = {*tests, *(test.partition("::")[0] for test in tests)}
    if absent := [name for phase in plan.phases for name in phase.only or () if name not in ran]:
        raise Unavailable(f"This checkout has no {absent[0]}. Check out the recorded commit.")
    if sum(phase.tests_in_all_shards or 0 for phase in record.phases) > len(tests):
        return  # One shard may get nothing, or only skipped tests. `report` judges them together.
    if not counts:
        raise CheckFailed("No tests ran in either phase. Check the paths, -k, -m and test-paths.")
    if set(counts) == {Outcome.SKIPPED}:
        raise CheckFailed("Every test was skipped, so nothing was tested. Pass -rs to see why.")
