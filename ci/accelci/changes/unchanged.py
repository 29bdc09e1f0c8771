"""Decide which tests a hardware job may leave out, and verify that afterwards.

The job gets the decision as a draft: the base's record of that job, with only those tests in it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from accelci.changes import comparison
from accelci.changes.job_run import JobRun
from accelci.records.model import PhaseResult, Record, RunStatus, TestResult, UnchangedResult
from accelci_pytest.protocol import Outcome, PhaseName


class BaseRuns(NamedTuple):
    """A hardware job and its simulated twin, at the base commit."""

    hardware: JobRun
    simulated: JobRun


def objection(base: BaseRuns, head: JobRun) -> str | None:
    """Return why these runs cannot justify leaving out tests, or None.

    `head` is the simulated twin's run of the pull request.
    """
    runs = {"hardware job of the base": base.hardware, "simulated job of the base": base.simulated}
    for name, run in {**runs, "simulated job": head}.items():
        if run.shortfall:
            return f"the {name} {run.shortfall}"
    if any(record.simulated or not record.lock for record in base.hardware.shards):
        return "the base has no run on hardware with a lock"
    if any(r.status is RunStatus.FAILED and not r.failures for r in base.hardware.shards):
        return "the hardware job of the base failed for another reason than a test"
    if difference := base.hardware.difference_between_shards:
        return f"between the shards of the base, {difference}"
    difference = head.difference_from(base.simulated)
    return difference and f"in the simulated job, {difference}"


def draft(base: BaseRuns, head: JobRun) -> Record:
    changed = {test.id for test in comparison.of_job(base.simulated, head)}
    same = {name: test for name, test in head.results.items() if name not in changed}
    phases = {name: PhaseResult(name) for name in PhaseName}
    for phase in (phase for record in base.hardware.shards for phase in record.phases):
        phases[phase.name].tests += [
            TestResult(t.id, Outcome.UNCHANGED, seconds=t.seconds, fingerprint=now.fingerprint)
            for t in phase.tests
            if t.outcome is Outcome.PASSED and (now := same.get(t.id))
        ]
    first = base.hardware.shards[0]
    return replace(
        first,
        commit=head.shards[0].commit,
        phases=list(phases.values()),
        unchanged=UnchangedResult(since=first.commit or ""),
    )


def left_to_run(base: BaseRuns, head: JobRun, drafted: Record) -> set[str]:
    """Return the ids of the tests that the hardware job must still run."""
    # A test that only the hardware collects has no fingerprint, so it always runs.
    only_on_hardware = base.hardware.results.keys() - base.simulated.results.keys()
    return (head.results.keys() | only_on_hardware) - {test.id for test in drafted.tests}


def settle(record: Record, drafted: Record) -> None:
    """Copy the draft's fingerprints to the left-out tests, and add up the chip time saved."""
    assert drafted.unchanged is not None
    assert drafted.hardware is not None
    left_out = {test.id: test for test in record.tests if test.outcome is Outcome.UNCHANGED}
    chip_seconds = 0.0
    for phase in drafted.phases:
        chips = drafted.hardware.chips if phase.name is PhaseName.MULTI else 1
        for test in phase.tests:
            if test.id in left_out:
                left_out[test.id].fingerprint = test.fingerprint
                chip_seconds += chips * test.seconds
    record.unchanged = replace(drafted.unchanged, chip_seconds=round(chip_seconds, 3))


def unstarted_record(drafted: Record, has_the_tests: bool) -> Record:
    """Return the record of a shard that need not start. Only one shard lists the job's tests."""
    record = replace(
        drafted,
        status=RunStatus.UNCHANGED,
        exit_code=None,
        error=None,
        allowed_failure=False,
        seconds=0,
        utilisation=None,
        compile_check=None,
        phases=[],
    )
    for phase in drafted.phases:
        tests = [TestResult(test.id, test.outcome) for test in phase.tests] if has_the_tests else []
        record.phases.append(PhaseResult(phase.name, collected=len(tests), tests=tests))
    settle(record, drafted)
    return record


def problems(hardware: Sequence[Record], head: JobRun) -> Iterator[str]:
    """Check what a hardware job left out against its simulated twin in the same workflow run."""
    left_out = [t for record in hardware for t in record.tests if t.outcome is Outcome.UNCHANGED]
    for test in left_out:
        now = head.results.get(test.id)
        if not (test.fingerprint and now and now.fingerprint == test.fingerprint):
            yield f"left out {test.id}, which does not have the fingerprint that passed."
            return
    if any(record.status is RunStatus.UNCHANGED for record in hardware):
        if head.shortfall:
            yield f"did not start, though its simulated twin {head.shortfall}."
        elif untested := head.results.keys() - JobRun(hardware).results.keys():
            yield f"did not start, though nothing shows that {min(untested)} is unchanged."
