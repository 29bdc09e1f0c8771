"""Keep the records of `only-changed` jobs, and check that a job left out only unchanged tests."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from accelci import ci_providers, config, git
from accelci.changes import unchanged
from accelci.changes.job_run import JobRun
from accelci.ci_providers.interface import MatrixJob
from accelci.jobs import workflow
from accelci.records import storage
from accelci.records.attempts import newest_attempts
from accelci.records.model import Record, RunStatus
from accelci.workflow import gate
from accelci.workflow.twins import Twins
from accelci_pytest.protocol import Outcome


def records_of(paths: Sequence[Path], pairs: Sequence[Twins]) -> list[Record]:
    jobs = {job.artifact for twins in pairs for job in (*twins.hardware, *twins.simulated)}
    existing = [path for path in paths if path.exists()]
    found = (r for path in existing for r in storage.read_each(path, may_be_empty=True))
    return newest_attempts([dataclasses.replace(r, cost=None) for r in found if r.job in jobs])


def run_of(jobs: Sequence[MatrixJob], records: Sequence[Record]) -> JobRun | None:
    found = gate.match_records(jobs, records).of_jobs
    return JobRun(list(found.values())) if jobs and len(found) == len(jobs) else None


def keep(project: config.Project, paths: Sequence[Path], folder: Path) -> None:
    """Keep this commit's records. A job that has not run this time keeps its earlier ones."""
    pairs = workflow.twins_of(project)
    for record in records_of(paths, pairs):
        assert record.job is not None
        # Reset the attempt, or an earlier run's second would hide a later run's first.
        storage.write(dataclasses.replace(record, attempt=1), folder / record.job)


def problems(
    project: config.Project, paths: Sequence[Path], counted: Sequence[Record]
) -> Iterator[str]:
    """Yield a problem for each record in `counted` that left tests out and should not have."""
    claims = [r for r in counted if r.counts[Outcome.UNCHANGED] or r.status is RunStatus.UNCHANGED]
    if not claims:
        return
    pairs = workflow.twins_of(project) if ci_providers.event() in (None, "pull-request") else []
    allowed = {job.artifact for twins in pairs for job in twins.hardware}
    for record in claims:
        if record.job not in allowed or record.unchanged is None:
            yield f"{record.title} left tests out, which needs only-changed and a pull request."
        elif record.unchanged.since != git.base_of_pull_request(project.root):
            yield f"{record.title} left tests out for {record.unchanged.since[:12]}, not the base."
    records = records_of(paths, pairs)  # Read again, as packed records lack fingerprints.
    for twins in pairs:
        if any(record.job == job.artifact for record in claims for job in twins.hardware):
            hardware = list(gate.match_records(twins.hardware, records).of_jobs.values())
            if head := run_of(twins.simulated, records):
                yield from (f"{twins.title} {p}" for p in unchanged.problems(hardware, head))
            else:
                yield f"{twins.title} left tests out, but its simulated twin has no record."
