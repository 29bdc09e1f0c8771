"""The parts that a workflow's jobs play for an `only-changed` runner.

The last job of a push keeps the records. For a pull request, the `changes` job drafts what each
hardware job may leave out, the hardware job follows its draft, and the last job checks the result.
"""

import dataclasses
import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from accelci import ci_providers, config, files, git, log, markdown
from accelci.accelerators import ACCELERATORS
from accelci.changes import job_run, unchanged
from accelci.changes.job_run import JobRun
from accelci.ci_providers.interface import MatrixJob
from accelci.errors import AccelciError, Unavailable, UsageError, describe
from accelci.flavors import interpreter, lockfile, resolve
from accelci.jobs import venv, workflow
from accelci.records import storage
from accelci.records.attempts import newest_attempts
from accelci.records.model import Record, RunStatus
from accelci.workflow import gate, publish
from accelci.workflow.twins import Twins
from accelci_pytest.protocol import Outcome


class _EverythingRuns(Exception):
    """Its message says why."""


class _Choice(NamedTuple):
    starts: bool
    explanation: str


def _draft_path(folder: Path, job: str) -> Path:
    return folder / f"{job}.json"  # No report takes a file of this name for a run.


def _records_of(paths: Sequence[Path], jobs: set[str]) -> list[Record]:
    found = (r for path in paths if path.exists() for r in storage.read_each(path, True))
    return newest_attempts([dataclasses.replace(r, cost=None) for r in found if r.job in jobs])


def _names(pairs: Sequence[Twins]) -> set[str]:
    return {name for twins in pairs for name in twins.names}


def _run_of(jobs: Sequence[MatrixJob], records: Sequence[Record]) -> JobRun | None:
    found = gate.match_records(jobs, records).of_jobs
    return JobRun(list(found.values())) if jobs and len(found) == len(jobs) else None


def keep_evidence(project: config.Project, paths: Sequence[Path], folder: Path) -> None:
    """Keep this commit's records. A job that has not run this time keeps its earlier ones."""
    pairs = workflow.twins_of(project)
    for record in _records_of(paths, _names(pairs)):
        assert record.job is not None
        # A later run's first attempt is newer than an earlier run's second.
        storage.write(dataclasses.replace(record, attempt=1), folder / record.job)


def choose(
    project: config.Project, paths: Sequence[Path], jobs: str, base: Path, output: Path
) -> None:
    """Hand the workflow the hardware jobs that must start, and leave their drafts in `output`."""
    due, unstarted, lines = workflow.named_jobs(project, jobs.split()), set[MatrixJob](), []
    pairs = [twins for twins in workflow.twins_of(project) if twins.hardware[0] in due.started]
    if pairs and ci_providers.event() == "pull-request":
        chooser = _Chooser(project, _names(pairs), paths, base, output)
        for twins in pairs:
            try:
                choice = chooser.choose(twins)
            except _EverythingRuns as reason:
                choice = _Choice(True, f"every test runs, since {reason}.")
            unstarted.update(() if choice.starts else twins.hardware)
            lines.append(f"{_title(twins)}: {choice.explanation}")
    if due.held:
        lines.append("The hardware jobs are held until the pull request has their label.")
    lines = lines or ["Nothing is left out, as this is no pull request with an only-changed job."]
    log.info("\n".join(lines))
    publish.add_summary(f"## Tests for the chips\n\n{markdown.bullets(lines)}\n", output)
    artifact = f"unchanged-attempt{ci_providers.attempt()}"
    workflow.set_outputs({**workflow.stage_outputs(due, unstarted), "artifact": artifact})


def _title(twins: Twins) -> str:
    first, *others = twins.hardware
    return f"{first.name} and its other shards" if others else first.name


class _Chooser:
    def __init__(
        self,
        project: config.Project,
        jobs: set[str],
        paths: Sequence[Path],
        base: Path,
        output: Path,
    ) -> None:
        self._project, self._output = project, output
        self._base_commit = git.base_of_pull_request(project.root)
        commit = git.state(project.root)[0]
        heads = _records_of(paths, jobs)
        try:
            bases = _records_of([base], jobs)
        except UsageError as error:  # A base is never a reason to fail.
            log.warning(str(error))
            bases = []
        self._heads = [record for record in heads if commit and record.commit == commit]
        self._bases = [r for r in bases if r.commit and r.commit == self._base_commit]

    def choose(self, twins: Twins) -> _Choice:
        base, head = self._evidence(twins)
        draft = unchanged.draft(base, head)
        since = f"unchanged since {(self._base_commit or '')[:12]}"
        if left := unchanged.left_to_run(base, head, draft):
            for job in twins.hardware:
                storage.write_file(draft, _draft_path(self._output, job.artifact))
            counts = f"{len(left)} to run, such as {min(left)}, and {len(draft.tests)}"
            return _Choice(True, f"{counts} {since}.")
        self._require_same_lock(twins.hardware[0], draft)
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        for job in twins.hardware:
            own = dataclasses.replace(
                draft,
                job=job.artifact,
                shard=job.shard or None,
                attempt=ci_providers.attempt(),
                started=now,
                dirty=head.shards[0].dirty,
            )
            record = unchanged.without_start(own, has_the_tests=job is twins.hardware[0])
            storage.write(record, self._output / job.artifact)
        return _Choice(False, f"it does not start, as all {len(draft.tests)} tests are {since}.")

    def _evidence(self, twins: Twins) -> tuple[unchanged.BaseRuns, JobRun]:
        if not twins.simulated:
            raise _EverythingRuns("no job simulates it")
        if (head := _run_of(twins.simulated, self._heads)) is None:
            raise _EverythingRuns("its simulated twin has left no record of this commit")
        hardware, simulated = (_run_of(jobs, self._bases) for jobs in twins)
        if hardware is None or simulated is None:
            commit = (self._base_commit or "unknown")[:12]
            raise _EverythingRuns(f"there is no record of it and its twin at the base, {commit}")
        if hardware.shards[0].runner_digest != workflow.runner_digest(
            self._project, twins.hardware[0].artifact
        ):
            raise _EverythingRuns("its runner's config is not the base's")
        if reason := unchanged.objection(base := unchanged.BaseRuns(hardware, simulated), head):
            raise _EverythingRuns(reason)
        return base, head

    def _require_same_lock(self, job: MatrixJob, draft: Record) -> None:
        """The twin's lock may lack libtpu, so resolve the hardware job's as that job would."""
        try:
            version = lockfile.parse(draft.lock or "", "The base's lock").header.get("python", "")
            with venv.scratch(self._project, "changes", _python(version)) as python:
                given = venv.gather(
                    self._project, job.flavor, ACCELERATORS[job.accelerator], python
                )
                with log.step(f"Resolve {job.flavor} for the hardware"):
                    lock = resolve.resolve(given, None)
        except AccelciError as error:
            cause = describe(error).partition("\n")[0].rstrip(".")
            raise _EverythingRuns(f"its lock cannot be resolved here ({cause})") from None
        if str(lock) != draft.lock:
            raise _EverythingRuns("its lock is not the base's")


def _python(version: str) -> Path:
    try:
        return interpreter.find(version)
    except Unavailable:
        return Path(version)  # uv fetches it, as it does for nox.


def draft_for(project: config.Project, record: Record) -> Record | None:
    """Return what a hardware job may leave out, now that its record has its environment."""
    settings = project.settings
    if not (settings.unchanged and record.job and record.runner_digest) or record.simulated:
        return None
    path = _draft_path(project.root / settings.unchanged, record.job)
    if ci_providers.event() != "pull-request" or not path.is_file():
        return None
    (draft,) = storage.read_all(path)
    if draft.commit != record.commit or draft.unchanged is None:
        log.info(f"Every test runs, since {files.shown(path)} is not for this commit.")
    elif difference := job_run.first_difference(draft, record):
        log.info(f"Every test runs, since {difference} from the base's.")
    else:
        return draft
    return None


def problems(
    project: config.Project, paths: Sequence[Path], counted: Sequence[Record]
) -> Iterator[str]:
    """Yield what speaks against the records in `counted` that have left tests out."""
    claims = [r for r in counted if r.counts[Outcome.UNCHANGED] or r.status is RunStatus.UNCHANGED]
    if not claims:
        return
    pairs = workflow.twins_of(project) if ci_providers.event() in (None, "pull-request") else []
    allowed = {job.artifact for twins in pairs for job in twins.hardware}
    for record in claims:
        if record.job not in allowed or record.unchanged is None:
            yield f"{record.title} left tests out, which only only-changed may, for a pull request."
        elif record.unchanged.since != git.base_of_pull_request(project.root):
            yield f"{record.title} left tests out for {record.unchanged.since[:12]}, not the base."
    records = _records_of(paths, _names(pairs))  # The packed ones lack their fingerprints.
    for twins in pairs:
        if any(record.job == job.artifact for record in claims for job in twins.hardware):
            hardware = list(gate.match_records(twins.hardware, records).of_jobs.values())
            if head := _run_of(twins.simulated, records):
                yield from (f"{_title(twins)} {p}" for p in unchanged.problems(hardware, head))
            else:
                yield f"{_title(twins)} left tests out, but its simulated twin has no record."
