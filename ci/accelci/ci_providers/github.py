"""GitHub Actions: its workflow file, matrix and workflow commands."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelci.ci_providers import github_runs
from accelci.ci_providers.interface import (
    CHANGES,
    MAX_JOBS,
    Annotation,
    MatrixJob,
    Stage,
    WorkflowProvider,
    WorkflowRun,
    WorkflowSpec,
    container_lines,
    escaped,
    indented,
    quoted,
)
from accelci.errors import UsageError

# The runner obeys `::` at the start of a line, and `##[` anywhere in one.
_COMMAND = re.compile(r"^(\s*:)(?=:)|#(?=#\[)", re.M)


class GitHub(WorkflowProvider):
    marker_variable = "GITHUB_ACTIONS"
    commit_variable = "GITHUB_SHA"
    run_variable = "GITHUB_RUN_ID"
    attempt_variable = "GITHUB_RUN_ATTEMPT"
    event_variable = "GITHUB_EVENT_NAME"
    events = {  # noqa: RUF012
        "pull_request": "pull-request",
        "pull_request_target": "pull-request",
        "schedule": "schedule",
        "workflow_dispatch": "manual",
    }
    good_results = ("success", "skipped")
    workflow_path = ".github/workflows/accelci.yml"
    first_template_digest = "461e9eb8bab51671"
    shows_colour = True

    def __init__(self) -> None:
        # Only RUNNER_NAME differs between a matrix's jobs. A runner has one job at a time.
        variables = ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "RUNNER_NAME")
        super().__init__("github", variables)

    def workflow(self, spec: WorkflowSpec) -> str:
        artifacts, stages = quoted(spec.artifacts), [stage.name for stage in spec.stages]
        jobs = spec.jobs
        other_label = _is_other_label(spec.hardware_label) if spec.hardware_label else None
        return self.render(
            "github.yml",
            branch=quoted(spec.branch),
            folder=quoted(spec.folder),
            artifacts=artifacts,
            schedule=f"- cron: {quoted(spec.schedule)}" if spec.schedule else None,
            if_schedule="" if spec.schedule else None,
            if_label="" if other_label else None,
            if_no_label=None if other_label else "",
            other_label=other_label,
            label_title=github_runs.LABEL_TITLE,
            outputs=_outputs(stages),
            stages="\n".join(self._stage(spec, stage) for stage in spec.in_order),
            if_changes="" if spec.changes else None,
            jobs=", ".join(jobs),
            result_options=indented((f'--result "$RESULT_{job.upper()}"' for job in jobs), 10),
            results=indented(
                (f"RESULT_{j.upper()}: {j}=${{{{ needs.{j}.result }}}}" for j in jobs), 10
            ),
        )

    def _stage(self, spec: WorkflowSpec, stage: Stage) -> str:
        have_passed = [
            f"&& (needs.{s.name}.result == 'success' || needs.{s.listed_by}.outputs.{s.name} == '')"
            for s in spec.awaited_by(stage)
        ]
        if spec.follows_changes(stage):
            have_passed.append(f"&& needs.{CHANGES}.result == 'success'")
        shared = {
            "needs": spec.needs_of(stage),
            "have_passed": indented(have_passed, 6),
            "artifacts": quoted(spec.artifacts),
        }
        if stage is spec.changes:
            chosen = [each.name for each in spec.stages if each.listed_by == CHANGES]
            return self.render("github-changes.yml", outputs=_outputs(chosen), **shared)
        services = []
        for name, service in stage.services.items():
            services += [f"{quoted(name)}:", *(f"  {line}" for line in container_lines(service))]
        return self.render_job("github-job.yml", stage, services, "${{ secrets.NAME }}", **shared)

    def run_that_tested(self, env: Mapping[str, str]) -> WorkflowRun | None:
        return github_runs.newest_with_tests(env)

    def labels(self, env: Mapping[str, str]) -> Sequence[str]:
        return [label["name"] for label in _pull_request(env).get("labels", [])]

    def base_commit(self, env: Mapping[str, str]) -> str | None:
        commit: str | None = _pull_request(env).get("base", {}).get("sha")
        return commit

    def without_commands(self, text: str) -> str:
        return _COMMAND.sub(r"\g<0> ", text)

    def fold(self, title: str) -> tuple[str, str]:
        # The runner ignores commands in the tests' output until the token is printed again.
        token = os.urandom(16).hex()
        start = f"{_command('group', {}, title)}\n{_command('stop-commands', {}, token)}"
        return start, f"\n::{token}::\n::endgroup::"

    def annotate(self, annotation: Annotation) -> str:
        place = {"file": annotation.file, "line": annotation.line, "title": annotation.title}
        return _command(annotation.level, place, annotation.message)

    def add_summary(self, path: Path) -> Sequence[str]:
        _append("GITHUB_STEP_SUMMARY", path.read_text(encoding="utf-8"))
        return ()

    def set_output(self, name: str, value: str) -> Sequence[str]:
        _append("GITHUB_OUTPUT", f"{name}={value}")
        return ()

    def download_command(self, run: str, artifact: str, folder: str) -> list[str]:
        return ["gh", "run", "download", run, "--name", artifact, "--dir", folder]

    def matrix(self, jobs: Sequence[MatrixJob]) -> dict[str, Any]:
        if len(jobs) > MAX_JOBS:
            raise UsageError(f"The matrix has {len(jobs)} jobs; GitHub allows {MAX_JOBS}.")
        rows = [{k.replace("_", "-"): v for k, v in job._asdict().items()} for job in jobs]
        for row in rows:
            if "," in row["runs-on"]:
                row["runs-on"] = [label.strip() for label in row["runs-on"].split(",")]
            if options := row.pop("container-options"):
                row["container"] = {"image": row["container"], "options": options}
        return {"include": rows}


def _outputs(stages: Sequence[str]) -> str | None:
    return indented((f"{name}: ${{{{ steps.list.outputs.{name} }}}}" for name in stages), 6)


def _pull_request(env: Mapping[str, str]) -> Any:
    path = env.get("GITHUB_EVENT_PATH")
    return json.loads(Path(path).read_bytes()).get("pull_request", {}) if path else {}


def _is_other_label(label: str) -> str:
    """Return an expression that is true if any label but `label` has started the run."""
    quoted(label)  # Raises if the label would be read as an expression.
    if not label.isprintable() or "}}" in label:
        raise UsageError(f"workflow.hardware-label: a workflow cannot hold {label!r}. Rename it.")
    literal = label.replace("'", "''")
    return f"github.event.action == 'labeled' && github.event.label.name != '{literal}'"


def _command(name: str, properties: Mapping[str, object], message: str) -> str:
    given = {key: value for key, value in properties.items() if value is not None}
    listed = ",".join(f"{key}={escaped(value, '%25', ':,')}" for key, value in given.items())
    return f"::{name} {listed}".rstrip() + f"::{escaped(message, '%25')}"


def _append(variable: str, text: str) -> None:
    """Add to the file that the runner names in a variable."""
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text + "\n")
