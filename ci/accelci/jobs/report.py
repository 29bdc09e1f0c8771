"""Merge the records of several runs, and judge a workflow by them."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelci import ci_providers, config, files, git, log, markdown
from accelci.errors import CheckFailed, UsageError
from accelci.jobs import cost, evidence, workflow
from accelci.records import storage, timings
from accelci.records.attempts import newest_attempts
from accelci.records.model import Record, RunStatus
from accelci.records.packing import PackedRecord
from accelci.workflow import gate, publish, report, workflow_file
from accelci_pytest.protocol import Timings

# A repository's jobs may send GitHub's API 1,000 requests an hour together.
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 60


def write_report(paths: Sequence[str], output: str | None, timings_file: str | None) -> None:
    if folders := [path for path in (output, timings_file) if path and Path(path).is_dir()]:
        raise UsageError(f"{folders[0]} is a folder. Name a file to write.")
    records, merged = list[Record](), Timings()
    for record in (r for path in dict.fromkeys(paths) for r in storage.read_each(Path(path))):
        if timings_file:
            timings.add(merged, record)
        records.append(PackedRecord.of(record))
    if timings_file:
        timings.write(merged, Path(timings_file))
    problems = list(report.shard_problems(records))
    if output:
        files.write_text(Path(output), report.page(records, problems))
    else:
        log.result(report.page(records, problems))
    if problems:
        raise CheckFailed("\n".join(problems))


class _Judgement(NamedTuple):
    records: Sequence[Record]
    problems: list[str]
    heading: str  # Shown only if there are no problems.


def judge_workflow(
    project: config.Project,
    paths: Sequence[Path],
    jobs: str | None,
    results: Sequence[str],
    base: Path | None,
    evidence_folder: Path | None,
) -> None:
    """Report on the artifacts that the workflow has downloaded, and fail unless all is well.

    `jobs` is the output of that name from `ci_matrix`.
    """
    found = _downloaded(paths, bool(base))
    has_matrix = jobs is not None or project.settings.runners
    records, problems, heading = (
        _judge_matrix(project, jobs, found) if has_matrix else _judge_without_matrix(found)
    )
    problems += [*_bad_results(results), *evidence.problems(project, paths, records)]
    if evidence_folder and ci_providers.event() != "pull-request":
        evidence.keep(project, paths, evidence_folder)
    cost_section = ""
    if base and ci_providers.event() in (None, "pull-request"):
        cost_section, rises = cost.against_base(records, base, project.settings.cost)
        problems += rises
    elif base:
        cost.add_to_base(records, base)
    elif project.settings.cost.max_increase is not None:
        cost_section = "max-increase was not applied without --base. Run `accelci init --update`."
    _conclude(project, heading, problems, [report.page(records), cost_section] if records else [])


def _judge_matrix(project: config.Project, jobs: str | None, found: Sequence[Record]) -> _Judgement:
    # A failed matrix job also leaves an empty list, so fall back on the jobs in config.
    names = (jobs or "").split()
    due = workflow.named_jobs(project, names) if names else workflow.due_jobs(project)
    matched = gate.match_records(due.started, found)
    # A workflow of the user's own may check out another commit for this step than for the tests.
    commit = git.state(project.root)[0] if names and ci_providers.current() else None
    label = project.settings.workflow.hardware_label
    problems = list(gate.problems(due, matched, label, commit))
    if ci_providers.event() == "pull-request" and not (due.started or due.held):
        problems.append("Config gives a pull request no job, so nothing was tested. Check `when`.")
    provider = ci_providers.current()
    if problems and provider and workflow_file.is_out_of_date(project, provider):
        problems.append(f"{provider.workflow_path} is out of date. Run `accelci init --update`.")
    unstarted = sum(record.status is RunStatus.UNCHANGED for record in matched.records)
    passed = f"Every job has passed ({len(due.started)})"
    if unstarted:
        ran = len(due.started) - unstarted
        passed = f"Every job has passed ({ran}) or has only unchanged tests ({unstarted})"
    nothing = "Nothing was tested, since config gives this event no job"
    return _Judgement(matched.records, problems, passed if due.started else nothing)


def _judge_without_matrix(found: Sequence[Record]) -> _Judgement:
    records = newest_attempts(found)
    heading = f"Every run with a record has passed ({len(records)})"
    return _Judgement(records, list(gate.problems_without_matrix(records)), heading)


def repeat_verdict(project: config.Project) -> None:
    """Wait for the run that tests this commit, and pass only if that run has passed."""
    provider, pause = ci_providers.current_or_default(), _FIRST_PAUSE
    with log.step("Wait for the run that tests this commit"):
        while (run := provider.run_that_tested(os.environ)) and not run.is_over:
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
    if run is None:
        problems = ["No run has tested this commit. Push again, or add the hardware label."]
    elif not run.has_passed:
        problems = ["The run of the tests has not passed. Once it has, run this job again."]
    else:
        problems = []
    about = "Adding this label has started no tests, so their verdict stands."
    details = [about, f"<{run.url}>"] if run else [about]
    _conclude(project, "The tests of this commit have passed", problems, details)


def _conclude(
    project: config.Project, heading: str, problems: Sequence[str], details: Sequence[str]
) -> None:
    failed = ["## The workflow has not passed", markdown.bullets(problems)]
    page = "\n\n".join([*(failed if problems else [f"## {heading}"]), *details])
    log.result(page)
    publish.add_summary(page, project.root / project.settings.artifacts)
    if problems:
        raise CheckFailed("\n".join(problems))


def _downloaded(paths: Sequence[Path], keeps_cost: bool) -> list[Record]:
    return [
        PackedRecord.of(record, keeps_cost)
        for path in paths
        if path.exists()  # There is no folder if no job has uploaded anything.
        for record in storage.read_each(path, may_be_empty=True)
    ]


def _bad_results(results: Sequence[str]) -> list[str]:
    """Report the jobs that the CI service says have failed or were cancelled.

    Records are not enough: a job can fail after its session has passed, or leave no record.
    """
    good = ci_providers.current_or_default().good_results
    if malformed := [text for text in results if "=" not in text]:
        raise UsageError(f"--result: expected NAME=RESULT, but got {malformed[0]!r}.")
    pairs = (text.partition("=")[::2] for text in results)
    return [
        f"The workflow's `{name}` job ended with the result {result!r}."
        for name, result in pairs
        if result not in good
    ]
