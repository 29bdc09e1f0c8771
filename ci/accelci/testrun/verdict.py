"""Whether a finished run tested what was asked, and passed."""

from accelci.errors import CheckFailed, Unavailable
from accelci.record import Record, describe_counts
from accelci.testrun.plan import Plan

_PYTEST_NO_TESTS = 5


class TestsFailed(CheckFailed):
    """The only kind of failure that `allow-failure` excuses."""


def judge(plan: Plan, record: Record) -> None:
    counts = record.counts
    if record.failures:
        raise TestsFailed(f"Tests failed: {describe_counts(counts)}.")
    for phase in record.phases:
        if phase.problems:
            raise TestsFailed(phase.problems[0])
        if phase.pytest_exit_code not in (0, _PYTEST_NO_TESTS):
            raise TestsFailed(f"pytest exited with {phase.pytest_exit_code} in phase {phase.name}.")
    if plan.only_lists:
        return
    if counts["not run"] or counts["unfinished"]:
        raise CheckFailed(f"pytest stopped without running every test: {describe_counts(counts)}.")
    for planned, phase in zip(plan.phases, record.phases, strict=True):
        ran = {part for test in phase.tests for part in (test.id, test.id.partition("::")[0])}
        if absent := [name for name in planned.only or () if name not in ran]:
            raise Unavailable(f"This checkout has no {absent[0]}. Check out the recorded commit.")
    if any(phase.tests_in_all_shards for phase in record.phases):
        return  # One shard may get nothing, or only skipped tests.
    if not counts:
        raise CheckFailed("No tests ran in either phase. Check the paths, -k, -m and test-paths.")
    if set(counts) == {"skipped"}:
        raise CheckFailed("Every test was skipped, so nothing was tested. Pass -rs to see why.")
