"""This module says what the rest of accelci may ask of a CI service."""

import abc
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from accelci import redact


class MatrixJob(NamedTuple):
    """A job is one entry of the workflow's matrix. What does not apply to it is empty."""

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


class Annotation(NamedTuple):
    level: Literal["warning", "error"]
    title: str
    message: str
    file: str | None = None
    line: int | None = None


class CiProvider:
    def __init__(self, name: str, job_variables: Sequence[str]) -> None:
        """The variables together name one job, and the first is set in every job."""
        self.name = name
        self.job_variables = job_variables


class WorkflowProvider(CiProvider, abc.ABC):
    """accelci writes a workflow for such a service, and talks to it through the job's log.

    A method that returns text or lines leaves it to the caller to print them.
    """

    marker_variable: str  # This is true in the service's jobs.
    commit_variable: str
    run_variable: str  # This holds the id under which the run's artifacts are kept.
    workflow_path: str
    shows_colour = False

    @property
    def template(self) -> str:
        """Return the workflow, which is in a file beside the provider's module."""
        return Path(__file__).with_name(f"{self.name}.yml").read_text(encoding="utf-8")

    @abc.abstractmethod
    def without_commands(self, text: str) -> str:
        """Break up whatever the service would obey if it were printed."""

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


def escaped(value: object, percent: str, special: str = "") -> str:
    """Percent-encode line breaks and the special characters, as log commands need."""
    text = redact.urls(str(value)).replace("%", percent)
    return re.sub(f"[\r\n{re.escape(special)}]", lambda match: f"%{ord(match[0]):02X}", text)
