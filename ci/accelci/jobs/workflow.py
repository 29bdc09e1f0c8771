"""List a workflow's matrix, and find a running job's place in it."""

import dataclasses
import datetime
import hashlib
import json
import os
from collections.abc import Collection, Mapping, Sequence

from accelci import ci_providers, config, git, log
from accelci.ci_providers.interface import MatrixJob, WorkflowProvider
from accelci.config.ci import Runner
from accelci.cudart import cells
from accelci.errors import UsageError, suggestion
from accelci.records.model import Record
from accelci.workflow import matrix, stages, twins, workflow_file


def _entries(project: config.Project) -> list[matrix.MatrixEntry]:
    build = project.settings.cuda_build
    labels = {cell.session: cell.label for cell in cells.cells(build)} if build else {}
    entries = matrix.entries(project, labels)
    twins.of_matrix(entries, project.settings)  # Raises if an only-changed runner has no twin.
    return entries


def twins_of(project: config.Project) -> list[twins.Twins]:
    return twins.of_matrix(_entries(project), project.settings)


def runner_digest(project: config.Project, job: str | None) -> str | None:
    """Digest what config says about the machine and the tests of an `only-changed` runner."""
    entries = _entries(project) if job else []
    entry = next((e for e in entries if e.job.artifact == job and e.runner.only_changed), None)
    if entry is None:
        return None
    machine = entry.job.runs_on, entry.job.container, entry.job.container_options
    own = entry.runner.services, sorted(entry.runner.env.items()), entry.runner.pytest_args
    return hashlib.sha256(repr((machine, own)).encode()).hexdigest()[:16]


def due_jobs(project: config.Project, event: str | None = None) -> stages.DueJobs:
    """Return the jobs of `event`, or by default of the event that started this CI job."""
    label, provider = project.settings.workflow.hardware_label, ci_providers.current()
    is_held = False  # Only a real pull request has labels, so an explicit `event` holds no job.
    if event is None:
        event = ci_providers.event()
        if event == "pull-request" and provider and label:
            is_held = label.casefold() not in map(str.casefold, provider.labels(os.environ))
    return stages.due(_entries(project), project.settings, event, is_held)


def named_jobs(project: config.Project, names: Sequence[str]) -> stages.DueJobs:
    """Return the jobs that `ci_matrix` has listed, and those that it has held back."""
    by_name = {entry.job.artifact: entry for entry in _entries(project)}
    for name in names:
        if name not in by_name:
            raise UsageError(f"--jobs: the matrix has no {name!r}. {suggestion(name, by_name)}")
    named = [entry for name, entry in by_name.items() if name in names]
    held = [job for job in due_jobs(project).held if job.artifact not in names]
    return dataclasses.replace(stages.due(named, project.settings, None, False), held=held)


def matrix_json(jobs: Sequence[MatrixJob], provider: WorkflowProvider) -> str:
    # Escaping `#` keeps the JSON's value, and stops the CI service reading a log command in it.
    return json.dumps(provider.matrix(jobs)).replace("#", "\\u0023")


def show_matrix(due: stages.DueJobs) -> None:
    rows = [(stage.name, job.name) for stage, jobs in due.by_stage for job in jobs]
    log.table([("stage", "job"), *rows, *(("held", job.name) for job in due.held)])


def stage_outputs(due: stages.DueJobs, without: Collection[MatrixJob] = ()) -> dict[str, str]:
    """Return each stage's matrix as JSON. Omit empty ones, which CI services refuse."""
    provider = ci_providers.current_or_default()
    kept = {stage.name: [job for job in jobs if job not in without] for stage, jobs in due.by_stage}
    return {name: matrix_json(jobs, provider) for name, jobs in kept.items() if jobs}


def set_outputs(outputs: Mapping[str, str]) -> None:
    provider = ci_providers.current_or_default()
    for name, text in outputs.items():
        log.commands(*provider.set_output(name, text))


def announce_matrix(project: config.Project) -> None:
    """Print the matrix, and hand its stages to the workflow as the step's outputs."""
    provider, due = ci_providers.current_or_default(), due_jobs(project)
    outputs = {"matrix": matrix_json(due.started, provider)}  # Workflows of 0.1.0 read this one.
    print(outputs["matrix"])
    outputs |= stage_outputs(due)
    if stages.changes_stage(project.settings) and ci_providers.event() == "pull-request":
        outputs["base"] = git.base_of_pull_request(project.root) or ""
    outputs["jobs"] = " ".join(job.artifact for job in due.started)
    outputs["day"] = str(datetime.datetime.now(datetime.timezone.utc).date())
    set_outputs(outputs)
    if due.held:
        label = project.settings.workflow.hardware_label
        log.warning(f"The hardware jobs are held until the pull request has the label {label!r}.")
    if workflow_file.is_out_of_date(project, provider):
        log.warning(f"{provider.workflow_path} is out of date. Run `accelci init --update`.")


def _this_entry(project: config.Project) -> matrix.MatrixEntry | None:
    """Return the running job's entry in the matrix, if it has one.

    A workflow of release 0.1.0 sets only the artifact name. So may a workflow that the user wrote,
    which is why an unknown artifact name is no error.
    """
    settings = project.settings
    if not (settings.job or settings.artifact_name):
        return None
    try:
        by_name = {entry.job.artifact: entry for entry in _entries(project)}
    except UsageError:
        if settings.job:
            raise
        return None  # A workflow that the user wrote needs no matrix.
    if settings.job and settings.job not in by_name:
        hint = suggestion(settings.job, by_name)
        raise UsageError(f"{project.place('job')}: the matrix has no {settings.job!r}. {hint}")
    return by_name.get(settings.job or settings.artifact_name or "")


def runner_of_this_job(project: config.Project) -> Runner | None:
    return entry.runner if (entry := _this_entry(project)) else None


def for_this_job(project: config.Project, suite: str | None) -> config.Project:
    """Apply the suite's settings and, in a workflow, those of the job's runner."""
    if (entry := _this_entry(project)) is None:
        return project.with_suite(suite)
    for name in entry.runner.secrets:
        if name not in os.environ:
            log.warning(f"This job was not given the secret {name}. Run `accelci init --update`.")
        elif not os.environ[name]:
            log.warning(f"The secret {name} is empty. A fork's pull request gets no secrets.")
    project = project.with_suite(suite or entry.job.suite).on_runner(entry.runner)
    is_twin = any(entry.job in each.simulated for each in twins_of(project))
    settings = dataclasses.replace(
        project.settings,
        job=entry.job.artifact,
        fingerprints=project.settings.fingerprints or is_twin,
    )
    return dataclasses.replace(project, settings=settings)


def for_recorded_job(project: config.Project, record: Record) -> config.Project:
    """Apply the settings of the record's suite and runner, as this checkout defines them."""
    project = project.with_suite(record.suite)
    entries = _entries(project) if record.job else []
    runner = next((entry.runner for entry in entries if entry.job.artifact == record.job), None)
    return project.on_runner(runner) if runner else project
