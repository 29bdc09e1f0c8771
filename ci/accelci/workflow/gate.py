"""Decide the workflow's one required check: has every job passed?"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from accelci.ci_providers.interface import MatrixJob
from accelci.hardware import catalog
from accelci.records.attempts import newest_attempts, recency
from accelci.records.model import Record, RunStatus
from accelci.workflow import report
from accelci.workflow.matrix import group_shards
from accelci.workflow.stages import DueJobs

_ENDINGS = {
    RunStatus.RUNNING: "did not finish: it was killed, cancelled or over its time limit",
    RunStatus.INTERRUPTED: "was cancelled",
    RunStatus.LISTED: "only listed its tests",
}


@dataclass(frozen=True)
class MatchedRecords:
    """The record that counts for each job. A job without a record is absent."""

    of_jobs: Mapping[MatrixJob, Record]
    others: Sequence[Record]  # From the user's own jobs, outside the matrix.

    @property
    def records(self) -> list[Record]:
        return [*self.of_jobs.values(), *self.others]


def match_records(jobs: Sequence[MatrixJob], records: Sequence[Record]) -> MatchedRecords:
    """Give each job its newest record. A record without a job name goes to a job that it fits."""
    newest_first = sorted(records, key=recency, reverse=True)
    unnamed = [record for record in newest_first if record.job is None]
    of_jobs = {}
    for job in jobs:
        own = [record for record in newest_first if record.job == job.artifact]
        if fitting := [record for record in own or unnamed if _fits(record, job)]:
            of_jobs[job] = fitting[0]
            unnamed = [record for record in unnamed if record is not fitting[0]]
    others = [r for r in newest_attempts(records) if r.job and not any(_fits(r, j) for j in jobs)]
    for record in unnamed:
        attempts = (of_jobs[job].attempt for job in of_jobs if _fits(record, job))
        if record.attempt >= max(attempts, default=0):  # Otherwise its job has run again since.
            others.append(record)
    return MatchedRecords(of_jobs, others)


def _fits(record: Record, job: MatrixJob) -> bool:
    """Tell whether the job could have written the record."""
    is_session = record.name == job.session or (
        record.flavor is not None
        and (record.accelerator, record.flavor) == (job.accelerator, job.flavor)
    )
    if (
        not is_session
        or (record.suite or "") != job.suite
        or record.job not in (None, job.artifact)
    ):
        return False
    if record.hardware is None:  # The run ended early, and may lack its Python and shard too.
        return True
    if (record.shard or "") != job.shard or record.simulated != bool(job.simulate):
        return False
    tpu = job.tpu or job.simulate
    if tpu and catalog.parse(tpu, "").name != record.hardware.type:
        return False
    version = re.search(r"\d\.\d+", PurePath(job.python).name)
    return not (version and record.python) or f"{record.python}.".startswith(f"{version[0]}.")


def problems(
    due: DueJobs, matched: MatchedRecords, label: str | None, commit: str | None = None
) -> Iterator[str]:
    """Yield the reasons to fail a matrix's run. If `commit` is given, it had to test that."""
    red_stages: list[str] = []
    for stage, jobs in due.by_stage:
        awaited = [name for name in stage.needs if name in red_stages]
        waiting = [job for job in jobs if awaited and job not in matched.of_jobs]
        own = list(filter(None, (_of_job(job, matched) for job in jobs if job not in waiting)))
        if own:
            red_stages.append(stage.name)
        yield from own
        if waiting:
            why = f"{stage.name} waits for {' and '.join(awaited)} to pass"
            yield f"{_names(waiting)}: not started, since {why}."
    if due.held:
        yield f"{_names(due.held)}: held until the pull request has the label {label!r}."
    for record in matched.others:
        if ending := _bad_ending(record):
            yield f"{record.title}, which is not in the matrix, {ending}"
    yield from _of_commits(matched.records, commit)
    yield from _of_shards(due.started, matched)


def problems_without_matrix(records: Sequence[Record]) -> Iterator[str]:
    """Yield the reasons to fail a workflow that does not use accelci's matrix."""
    runs = [record for record in records if record.status is not RunStatus.LISTED]
    if not runs:
        yield "There is no record of a run. Check the jobs' uploads, and the folder of this step."
    for record in runs:
        if ending := _bad_ending(record):
            yield " ".join(filter(None, [record.title, record.shard, ending]))
    # Two jobs may leave records that look alike, so a later one cannot be taken to replace another.
    if any(_bad_ending(r) and r.attempt < max(each.attempt for each in runs) for r in runs):
        yield (
            "A red record of an earlier attempt still counts. If its job has passed since, give "
            "that job's artifact the same name in every attempt."
        )
    yield from _of_commits(runs, None)
    for title, group in report.shard_groups(runs).items():
        yield from _of_one_jobs_shards(f"The shards of {title}", group)


def _of_commits(records: Sequence[Record], wanted: str | None) -> Iterator[str]:
    if len(commits := {record.commit or "none" for record in records}) > 1:
        listed = ", ".join(sorted(commit[:12] for commit in commits))
        yield f"The jobs tested different commits: {listed}. Run all jobs again."
    elif wanted and commits - {wanted}:
        yield f"The jobs tested {commits.pop()[:12]}, but this is {wanted[:12]}. Run them again."


def _names(jobs: Sequence[MatrixJob]) -> str:
    return "; ".join(job.name for job in jobs)


def _of_job(job: MatrixJob, matched: MatchedRecords) -> str | None:
    if job not in matched.of_jobs:
        return f"{job.name} has no record: it did not start, or did not upload {job.artifact}."
    ending = _bad_ending(matched.of_jobs[job])
    return ending and f"{job.name} {ending}"


def _bad_ending(record: Record) -> str | None:
    if record.status.is_green or record.allowed_failure:
        return None
    cause = (record.error or "").partition("\n")[0]
    return f"{_ENDINGS[record.status]}." if record.status in _ENDINGS else f"failed: {cause}"


def _of_shards(jobs: Sequence[MatrixJob], matched: MatchedRecords) -> Iterator[str]:
    sharded = [job for job in jobs if job.shard]
    for group in group_shards(sharded, lambda job: job.shard):
        records = [matched.of_jobs[job] for job in group if job in matched.of_jobs]
        if len(records) < len(group) or not all(record.phases for record in records):
            continue  # A missing or unfinished shard has been reported already.
        yield from _of_one_jobs_shards(f"{group[0].name} and its other shards", records)


def _of_one_jobs_shards(title: str, records: Sequence[Record]) -> Iterator[str]:
    if len({record.lock for record in records}) > 1:
        yield (
            f"{title} have different locks, so no one environment passed every test. A "
            "package came out between them: run all jobs again."
        )
    yield from report.problems_of_shards(title, records)
