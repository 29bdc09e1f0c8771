"""Say which tests of a run are new, differ or have no fingerprint."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelci import redact
from accelci.changes.job_run import JobRun, identity
from accelci.records.model import TestResult
from accelci_pytest.protocol import Outcome, StrEnum


class ChangeKind(StrEnum):
    NEW = "new"
    DIFFERS = "differs"
    NO_FINGERPRINT = "no fingerprint"
    OTHER_ENVIRONMENT = "other environment"


class ChangedTest(NamedTuple):
    id: str
    kind: ChangeKind
    reason: str


def of_jobs(bases: Sequence[JobRun], heads: Sequence[JobRun]) -> list[ChangedTest]:
    """List the tests that have changed in at least one job of the head."""
    changed: dict[str, ChangedTest] = {}
    for head in heads:
        alike = [base for base in bases if identity(base.shards[0]) == identity(head.shards[0])]
        candidates = alike or bases  # With no matching job, the reason will say what differs.
        base = next((each for each in candidates if not head.difference_from(each)), candidates[0])
        for test in of_job(base, head):
            changed.setdefault(test.id, test)
    return sorted(changed.values())


def of_job(base: JobRun, head: JobRun) -> Iterator[ChangedTest]:
    difference = head.difference_from(base)
    for name, test in head.results.items():
        before = base.results.get(name)
        if difference:
            yield ChangedTest(name, ChangeKind.OTHER_ENVIRONMENT, difference)
        elif before is None:
            yield ChangedTest(name, ChangeKind.NEW, "the base has no such test")
        elif why := _why_no_fingerprint(test):
            yield ChangedTest(name, ChangeKind.NO_FINGERPRINT, why)
        elif why := _why_no_fingerprint(before):
            yield ChangedTest(name, ChangeKind.NO_FINGERPRINT, f"in the base, {why}")
        elif test.fingerprint != before.fingerprint:
            reason = "its programs, the values that it sends or the code that judges them differ"
            yield ChangedTest(name, ChangeKind.DIFFERS, reason)


def _why_no_fingerprint(test: TestResult) -> str | None:
    if redact.HIDDEN in test.id:
        return "its id holds a secret, so it may stand for several tests"
    if test.outcome is Outcome.UNCHANGED:
        return "it did not run"
    if test.fingerprint:
        return None
    is_module = "::" not in test.id
    usual = f"its outcome is {test.outcome}" if is_module else "the run kept no fingerprints"
    return test.no_fingerprint or usual
