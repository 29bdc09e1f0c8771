"""Azure Pipelines: its workflow file, matrix and logging commands."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelci import terminal_text
from accelci.ci_providers.interface import (
    CHANGES,
    Annotation,
    MatrixJob,
    Stage,
    WorkflowProvider,
    WorkflowSpec,
    container_lines,
    escaped,
    indented,
    quoted,
)

# The agent obeys `##[` and `##vso[` anywhere in a line.
_COMMAND = re.compile(r"#(?=#(?:vso)?\[)")


class AzurePipelines(WorkflowProvider):
    marker_variable = "TF_BUILD"
    commit_variable = "BUILD_SOURCEVERSION"
    run_variable = "BUILD_BUILDID"
    attempt_variable = "SYSTEM_JOBATTEMPT"
    event_variable = "BUILD_REASON"
    events = {"PullRequest": "pull-request", "Schedule": "schedule", "Manual": "manual"}  # noqa: RUF012
    good_results = ("Succeeded", "SucceededWithIssues", "Skipped")
    matrix_variables = (
        r"SESSION|POOL|IMAGE|CONTAINER|TIMEOUT_MINUTES|ALLOW_FAILURE"
        r"|ACCELCI_(ARTIFACT_NAME|JOB|TPU|SIMULATE|PYTHON|SHARD)"
    )
    workflow_path = "azure-pipelines.yml"
    first_template_digest = "a2ac3eae63232c90"

    def __init__(self) -> None:
        super().__init__("azure", ("BUILD_BUILDID", "SYSTEM_JOBATTEMPT", "SYSTEM_JOBID"))

    def workflow(self, spec: WorkflowSpec) -> str:
        if spec.hardware_label:
            raise self.no_labels_error()
        branch = quoted(spec.branch)
        places = {
            "folder": quoted(spec.folder),
            "artifacts": quoted(spec.artifacts),
            "ref": quoted(f"refs/heads/{spec.branch}"),
        }
        lines = []
        if spec.schedule:
            lines += ["", "schedules:", f"  - cron: {quoted(spec.schedule)}"]
            lines += [f"    branches: {{ include: [{branch}] }}", "    always: true"]
        # Only a declared container can have options, or be a service.
        containers: dict[str, Mapping[str, Any]] = {
            _alias(image, options): {"image": image, "options": options}
            for image, options in spec.containers
        }
        for stage in spec.stages:
            containers |= {_service_alias(each): each for each in stage.services.values()}
        if containers:
            lines += ["", "resources:", "  containers:"]
        for alias, container in containers.items():
            lines.append(f"    - container: {alias}")
            lines += (f"      {line}" for line in container_lines(container))
        jobs = spec.jobs
        return self.render(
            "azure.yml",
            branch=branch,
            more=indented(lines, 0),
            stages="\n".join(self._stage(spec, stage, places) for stage in spec.in_order),
            jobs=", ".join(jobs),
            results=indented((f"{job.upper()}: $[ dependencies.{job}.result ]" for job in jobs), 6),
            result_options=indented((f'--result "{job}=${job.upper()}"' for job in jobs), 10),
            **places,
        )

    def _stage(self, spec: WorkflowSpec, stage: Stage, places: Mapping[str, str]) -> str:
        have_passed = []
        for each in spec.awaited_by(stage):
            have_passed += [
                f"or({_has_passed(each.name)},",
                f"  eq(dependencies.{each.listed_by}.outputs['list.{each.name}'], '')),",
            ]
        if spec.follows_changes(stage):
            have_passed.append(f"{_has_passed(CHANGES)},")
        shared = {"needs": spec.needs_of(stage), "have_passed": indented(have_passed, 8), **places}
        if stage is spec.changes:
            return self.render("azure-changes.yml", **shared)
        services = [f"{quoted(n)}: {_service_alias(each)}" for n, each in stage.services.items()]
        return self.render_job("azure-job.yml", stage, services, "$(NAME)", **shared)

    def without_commands(self, text: str) -> str:
        return _COMMAND.sub("# ", text)

    def _plain(self, text: str) -> str:
        return self.without_commands(terminal_text.visible(text))

    def fold(self, title: str) -> tuple[str, str]:
        return f"##[group]{self._plain(' '.join(title.split()))}", "\n##[endgroup]"

    def annotate(self, annotation: Annotation) -> str:
        place = {
            "type": annotation.level,
            "sourcepath": annotation.file,
            "linenumber": annotation.line,
        }
        return _command(
            "task.logissue", place, self._plain(f"{annotation.title}: {annotation.message}")
        )

    def add_summary(self, path: Path) -> Sequence[str]:
        return [_command("task.uploadsummary", {}, str(path))]

    def set_output(self, name: str, value: str) -> Sequence[str]:
        return [_command("task.setvariable", {"variable": name, "isOutput": "true"}, value)]

    def download_command(self, run: str, artifact: str, folder: str) -> list[str]:
        command = ["az", "pipelines", "runs", "artifact", "download"]
        return [*command, "--run-id", run, "--artifact-name", artifact, "--path", folder]

    def matrix(self, jobs: Sequence[MatrixJob]) -> dict[str, Any]:
        # Azure turns each key of a leg into an environment variable, so the step maps none.
        legs = {}
        for number, job in enumerate(jobs, 1):
            is_hosted = re.fullmatch(r"(ubuntu|macos)-[\w.]+", job.runs_on, re.I)
            key = re.sub(r"\W+", "_", job.name, flags=re.A).strip("_")[:90]
            legs[key if key[:1].isalpha() and key not in legs else f"job{number}_{key}"] = {
                "SESSION": job.session,
                "POOL": "Azure Pipelines" if is_hosted else job.runs_on,
                "IMAGE": job.runs_on if is_hosted else "",
                "CONTAINER": _alias(job.container, job.container_options),
                "TIMEOUT_MINUTES": str(job.timeout_minutes),
                "ALLOW_FAILURE": str(job.allow_failure).lower(),
                "ACCELCI_ARTIFACT_NAME": job.artifact,
                "ACCELCI_JOB": job.artifact,
                "ACCELCI_TPU": job.tpu,
                "ACCELCI_SIMULATE": job.simulate,
                "ACCELCI_PYTHON": job.python,
                "ACCELCI_SHARD": job.shard,
            }
        return legs


def _has_passed(job: str) -> str:
    return f"in(dependencies.{job}.result, 'Succeeded', 'SucceededWithIssues')"


def _alias(image: str, options: str) -> str:
    digest = hashlib.sha256(f"{image} {options}".encode()).hexdigest()
    return f"container_{digest[:8]}" if options else image


def _service_alias(service: Mapping[str, Any]) -> str:
    return f"service_{hashlib.sha256(repr(service).encode()).hexdigest()[:8]}"


def _command(name: str, properties: Mapping[str, object], message: str) -> str:
    given = {key: value for key, value in properties.items() if value is not None}
    listed = "".join(f"{key}={escaped(value, '%AZP25', ';]')};" for key, value in given.items())
    return f"##vso[{name} {listed}".rstrip() + f"]{escaped(message, '%AZP25')}"
