"""Judge whether a finished run tested what was asked, and passed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from accelci.account.objections import TestsFailed, other_failures
from accelci.errors import AccelciError, AllowedFailure, CheckFailed, Unavailable
from accelci.records.limits import too_few_kernels, too_many_skips
from accelci.records.model import Record, describe_counts


class _ShownFailures(TestsFailed):
    is_in_summary = True


@dataclass(frozen=True)
class Evidence:
    """Everything that a verdict depends on."""

    record: Record
    only_lists: bool = False
    named_tests: Sequence[str] = ()  # Each of these tests or modules had to run.
    allows_failure: bool = False
    simulation_breakage: str | None = None  # Says which required part did not work.


def judge(evidence: Evidence) -> AccelciError | None:
    """Return the most severe objection to the run, if any. No evidence cancels an objection."""
    objections = list(_objections(evidence))
    if evidence.allows_failure and objections:
        inexcusable = [error for error in objections if not isinstance(error, TestsFailed)]
        if not inexcusable:
            return AllowedFailure(
                f"{objections[0]} The flavor {evidence.record.flavor} allows that."
            )
        objections = inexcusable
    return max(objections, key=lambda error: error.exit_code, default=None)


def _objections(evidence: Evidence) -> Iterator[AccelciError]:
    record = evidence.record
    if record.failures:
        yield _ShownFailures(f"Tests failed: {describe_counts(record.counts)}.")
    for phase in record.phases:
        yield from other_failures(phase, f"in phase {phase.name}", evidence.only_lists)
    if evidence.simulation_breakage:
        yield Unavailable(evidence.simulation_breakage)
    if not evidence.only_lists:
        yield from _too_little_ran(evidence)


def _too_little_ran(evidence: Evidence) -> Iterator[AccelciError]:
    record = evidence.record
    ids = [result.id for result in record.results]
    ran = {*ids, *(name.partition("::")[0] for name in ids)}
    absent = [n for n in evidence.named_tests if n not in ran]
    if absent and not record.failures:
        yield Unavailable(f"This checkout has no {absent[0]}. Check out the recorded commit.")
    if sum(phase.tests_in_all_shards or 0 for phase in record.phases) > len(record.tests):
        return  # One shard may get nothing, or only skipped tests. `report` judges them together.
    had_stand_ins = any(outcome.had_stand_ins for outcome in record.counts)
    if problem := too_many_skips(record.skip_reasons.total(), len(ids), record.max_skipped):
        yield CheckFailed(f"{problem} The summary gives the reasons.")
    elif all(test.was_skipped for test in record.tests) and not had_stand_ins:
        yield CheckFailed("No tests ran in either phase. Check the paths, -k, -m and test-paths.")
    if record.compile_check and (problem := too_few_kernels([record.compile_check])):
        # If tests failed, that may be why their kernels are missing.
        yield TestsFailed(problem) if record.failures else CheckFailed(problem)
