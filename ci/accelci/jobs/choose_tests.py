"""Decide which hardware jobs of a pull request start, and which tests they may leave out."""

import dataclasses
import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelci import ci_providers, config, git, log, markdown
from accelci.accelerators import ACCELERATORS
from accelci.changes import unchanged
from accelci.changes.job_run import JobRun
from accelci.ci_providers.interface import MatrixJob
from accelci.errors import AccelciError, Unavailable, UsageError, describe
from accelci.flavors import interpreter, lockfile, resolve
from accelci.jobs import drafts, evidence, venv, workflow
from accelci.records import storage
from accelci.records.model import Record
from accelci.workflow import publish
from accelci.workflow.twins import Twins


class _EverythingRuns(Exception):
    """No test of a hardware job may be left out. The message says why."""


class _Choice(NamedTuple):
    starts: bool
    explanation: str


def choose(
    project: config.Project, paths: Sequence[Path], jobs: str, base: Path, output: Path
) -> None:
    """Hand the workflow the hardware jobs that must start, and leave their drafts in `output`."""
    due = workflow.named_jobs(project, jobs.split())
    unstarted: set[MatrixJob] = set()
    lines = []
    pairs = [twins for twins in workflow.twins_of(project) if twins.hardware[0] in due.started]
    if pairs and ci_providers.event() == "pull-request":
        chooser = _Chooser(project, pairs, paths, base, output)
        for twins in pairs:
            try:
                choice = chooser.choose(twins)
            except _EverythingRuns as reason:
                choice = _Choice(True, f"every test runs, since {reason}.")
            if not choice.starts:
                unstarted.update(twins.hardware)
            lines.append(f"{twins.title}: {choice.explanation}")
    if due.held:
        lines.append("The hardware jobs are held until the pull request has their label.")
    lines = lines or ["Nothing is left out, as this is no pull request with an only-changed job."]
    log.info("\n".join(lines))
    publish.add_summary(f"## Tests for the chips\n\n{markdown.bullets(lines)}\n", output)
    artifact = f"unchanged-attempt{ci_providers.attempt()}"
    workflow.set_outputs({**workflow.stage_outputs(due, unstarted), "artifact": artifact})


class _Chooser:
    def __init__(
        self,
        project: config.Project,
        pairs: Sequence[Twins],
        paths: Sequence[Path],
        base: Path,
        output: Path,
    ) -> None:
        self._project, self._output = project, output
        self._base_commit = git.base_of_pull_request(project.root)
        commit = git.state(project.root)[0]
        heads = evidence.records_of(paths, pairs)
        try:
            bases = evidence.records_of([base], pairs)
        except UsageError as error:  # An unreadable base must not fail the pull request.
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
                storage.write_file(draft, drafts.path_of(self._output, job.artifact))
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
            record = unchanged.unstarted_record(own, has_the_tests=job is twins.hardware[0])
            storage.write(record, self._output / job.artifact)
        return _Choice(False, f"it does not start, as all {len(draft.tests)} tests are {since}.")

    def _evidence(self, twins: Twins) -> tuple[unchanged.BaseRuns, JobRun]:
        if not twins.simulated:
            raise _EverythingRuns("no job simulates it")
        if (head := evidence.run_of(twins.simulated, self._heads)) is None:
            raise _EverythingRuns("its simulated twin has left no record of this commit")
        hardware, simulated = (evidence.run_of(jobs, self._bases) for jobs in twins)
        if hardware is None or simulated is None:
            commit = (self._base_commit or "unknown")[:12]
            raise _EverythingRuns(f"there is no record of it and its twin at the base, {commit}")
        runner = workflow.runner_digest(self._project, twins.hardware[0].artifact)
        if hardware.shards[0].runner_digest != runner:
            raise _EverythingRuns("its runner's config is not the base's")
        base = unchanged.BaseRuns(hardware, simulated)
        if reason := unchanged.objection(base, head):
            raise _EverythingRuns(reason)
        return base, head

    def _require_same_lock(self, job: MatrixJob, draft: Record) -> None:
        """Resolve the hardware job's lock, and require that it is the base's.

        The twin's lock cannot stand in for it, since that one may lack libtpu.
        """
        project = self._project
        try:
            version = lockfile.parse(draft.lock or "", "The base's lock").header.get("python", "")
            with venv.scratch(project, "changes", _python(version)) as python:
                given = venv.gather(project, job.flavor, ACCELERATORS[job.accelerator], python)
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
