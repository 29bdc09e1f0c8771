"""The interface to a CI service, and helpers for writing its workflow file."""

import abc
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from accelci import redact
from accelci.errors import UsageError

MAX_JOBS = 256  # GitHub starts no more from one matrix.
MATRIX, CHANGES = "matrix", "changes"  # The jobs of the workflow's file that list other jobs.
_PLACEHOLDER = re.compile(r"@(\w+)@")


class MatrixJob(NamedTuple):
    """One entry of the workflow's matrix. Fields that do not apply are empty."""

    session: str
    runs_on: str
    container: str
    name: str = ""
    artifact: str = ""
    accelerator: str = ""
    flavor: str = ""
    tpu: str = ""
    simulate: str = ""
    python: str = ""
    shard: str = ""
    allow_failure: bool = False
    suite: str = ""
    timeout_minutes: int = 0
    container_options: str = ""
    cache_mib: int = 0  # The job's share of workflow.cache-mib.


class Stage(NamedTuple):
    """A job in the workflow's file, which runs a part of the matrix."""

    name: str
    needs: Sequence[str] = ()  # Every stage that it waits for, directly or not.
    is_hardware: bool = False
    services: Mapping[str, Mapping[str, Any]] = {}  # Each has the keys that its config table sets.
    secrets: Sequence[str] = ()
    listed_by: str = MATRIX  # The job whose output says which of its jobs start.


class WorkflowSpec(NamedTuple):
    """The values written into a workflow's file. Changing one needs `init --update`."""

    branch: str
    folder: str
    artifacts: str
    schedule: str
    hardware_label: str | None
    containers: Sequence[tuple[str, str]]  # Each is an image and its options.
    stages: Sequence[Stage]
    changes: Stage | None = None  # The job that chooses the tests of `only-changed` runners.

    @property
    def jobs(self) -> list[str]:
        """List the jobs of the file that come before the report."""
        return [MATRIX, *(stage.name for stage in self.in_order)]

    @property
    def in_order(self) -> list[Stage]:
        """List the stages, with `changes` inserted after those that it needs."""
        if self.changes is None:
            return list(self.stages)
        early = [stage for stage in self.stages if stage.name in self.changes.needs]
        return [*early, self.changes, *(stage for stage in self.stages if stage not in early)]

    def awaited_by(self, stage: Stage) -> list[Stage]:
        return [each for name in stage.needs for each in self.stages if each.name == name]

    def follows_changes(self, stage: Stage) -> bool:
        return any(each.listed_by == CHANGES for each in (stage, *self.awaited_by(stage)))

    def needs_of(self, stage: Stage) -> str:
        changes = [CHANGES] if self.follows_changes(stage) else []
        return ", ".join([MATRIX, *stage.needs, *changes])


class WorkflowRun(NamedTuple):
    url: str
    is_over: bool
    has_passed: bool


class Annotation(NamedTuple):
    level: Literal["warning", "error"]
    title: str
    message: str
    file: str | None = None
    line: int | None = None


class CiProvider:
    def __init__(self, name: str, job_variables: Sequence[str]) -> None:
        """`job_variables` together identify a job, and the first is set in every job."""
        self.name = name
        self.job_variables = job_variables


class WorkflowProvider(CiProvider, abc.ABC):
    """A CI service that accelci writes a workflow for, and commands through the job's log.

    A method that returns text or lines leaves it to the caller to print them.
    """

    marker_variable: str  # Set to true in the service's jobs.
    commit_variable: str
    run_variable: str  # Holds the id under which the run's artifacts are kept.
    attempt_variable = ""
    event_variable = ""
    events: Mapping[str, str] = {}  # From its event names to ours. Any other is a push.
    good_results: Sequence[str] = ()  # Job results that mean neither failed nor cancelled.
    matrix_variables = ""  # A pattern for the variables that a job gets from its matrix entry.
    workflow_path: str
    first_template_digest = ""  # Identifies an unedited workflow of release 0.1.0.
    shows_colour = False

    def render(self, template: str, **values: str | None) -> str:
        """Fill in each `@name@` of a template file in this package.

        A line is left out if one of its values is None.
        """
        lines = _read_template(template).splitlines(keepends=True)
        kept = [
            line
            for line in lines
            if all(values[name] is not None for name in _PLACEHOLDER.findall(line))
        ]
        return _PLACEHOLDER.sub(lambda match: values[match[1]] or "", "".join(kept))

    def render_job(
        self,
        template: str,
        stage: Stage,
        service_lines: Sequence[str],
        secret_syntax: str,
        **values: str | None,
    ) -> str:
        """Render a stage's job. `secret_syntax` is how the service refers to the secret NAME."""
        text, secret_lines = _read_template(template), []
        for name in stage.secrets:
            is_in_template = re.search(rf"^ +{name}:", text, re.M | re.I)
            if is_in_template or re.fullmatch(self.matrix_variables, name, re.I):
                raise UsageError(f"secrets: the workflow sets {name} itself. Rename the secret.")
            secret_lines.append(f"{quoted(name)}: {secret_syntax.replace('NAME', name)}")
        return self.render(
            template,
            job=stage.name,
            lister=stage.listed_by,
            if_chosen="" if stage.listed_by == CHANGES else None,
            if_hardware="" if stage.is_hardware and stage.needs else None,
            if_services="" if service_lines else None,
            services=indented(service_lines, 6),
            secrets=indented(secret_lines, 10),
            **values,
        )

    @abc.abstractmethod
    def workflow(self, spec: WorkflowSpec) -> str: ...

    def labels(self, env: Mapping[str, str]) -> Sequence[str]:
        """Return the labels of the pull request that this job is for."""
        raise self.no_labels_error()

    def base_commit(self, env: Mapping[str, str]) -> str | None:
        """Return the commit that this job's pull request is based on, if the service says."""
        return None

    def run_that_tested(self, env: Mapping[str, str]) -> WorkflowRun | None:
        """Return this commit's newest run, except those started by a non-hardware label."""
        raise self.no_labels_error()

    def no_labels_error(self) -> UsageError:
        return UsageError(
            f"workflow.hardware-label: {self.name} does not tell a job the labels of its pull "
            "request. Remove it, and use a runner's `when` or the service's own approvals."
        )

    @abc.abstractmethod
    def without_commands(self, text: str) -> str:
        """Break up any log commands in the text, so that it is safe to print."""

    @abc.abstractmethod
    def fold(self, title: str) -> tuple[str, str]:
        """Return the texts that open and close a folded part of the log."""

    @abc.abstractmethod
    def annotate(self, annotation: Annotation) -> str: ...

    @abc.abstractmethod
    def add_summary(self, path: Path) -> Sequence[str]:
        """Show a Markdown file on the run's page."""

    @abc.abstractmethod
    def set_output(self, name: str, value: str) -> Sequence[str]:
        """Hand one line of text to the workflow's later jobs."""

    @abc.abstractmethod
    def download_command(self, run: str, artifact: str, folder: str) -> list[str]: ...

    @abc.abstractmethod
    def matrix(self, jobs: Sequence[MatrixJob]) -> dict[str, Any]:
        """Return the jobs in the shape that the workflow reads."""


def _read_template(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def escaped(value: object, percent: str, special: str = "") -> str:
    """Percent-encode line breaks and the special characters, as log commands need."""
    text = redact.urls(str(value)).replace("%", percent)
    return re.sub(f"[\r\n{re.escape(special)}]", lambda match: f"%{ord(match[0]):02X}", text)


def quoted(text: str) -> str:
    """Quote text as a YAML string. Refuse text that a CI service would read as an expression."""
    if "${{" in text or "$(" in text or "$[" in text:
        raise UsageError(f"The CI provider would read {text!r} as an expression. Change it.")
    return json.dumps(text, ensure_ascii=False)


def indented(lines: Iterable[str], columns: int) -> str | None:
    """Indent and join lines for a template. Without any, return None to drop the placeholder."""
    return "\n".join(" " * columns + line for line in lines) or None


def container_lines(container: Mapping[str, Any]) -> Iterator[str]:
    """Write a service's keys as YAML. Both CI services spell them as config does."""
    for key, value in container.items():
        if isinstance(value, Mapping):
            yield f"{key}:"
            yield from (f"  {quoted(name)}: {quoted(text)}" for name, text in value.items())
        elif isinstance(value, str):
            yield f"{key}: {quoted(value)}"
        else:
            yield f"{key}: [{', '.join(map(quoted, value))}]"
