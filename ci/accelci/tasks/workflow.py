"""Tasks around the workflow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from accelci.tasks.command import command

Provider = Literal["github", "azure"]


@command(
    "init",
    format="The CI provider: github (default) or azure.",
    source="Where nox gets accelci (default: where this copy came from).",
)
def init(format: str = "github", source: str | None = None) -> None:
    """Add noxfile.py, tasks.py, config and a workflow. Overwrites nothing."""
    from accelci import config
    from accelci.workflow import scaffold

    scaffold.init(config.load(), config.values.convert(Provider, format, "--format"), source)


@command("matrix", format="github (default) or azure.")
def matrix(format: str = "github") -> None:
    """Print the job matrix as JSON."""
    from accelci import config
    from accelci.jobs.workflow import matrix_json

    print(matrix_json(config.load(), config.values.convert(Provider, format, "--format")))


@command(
    "report",
    path="A run.json, a folder of runs or an artifact zip. Under invoke, more go after --.",
    output="Write the Markdown here.",
    timings="Also write the tests' durations here, for the shard-timings setting.",
)
def report(
    path: str, output: str | None = None, timings: str | None = None, rest: Sequence[str] = ()
) -> None:
    """Merge run records into one Markdown page."""
    from accelci.jobs.workflow import write_report

    write_report([path, *rest], output, timings)


@command("halt", when="A value of the `halt` setting; with never or on-failure, do not wait.")
def halt(when: str = "before-tests") -> None:
    """Wait for `attach`, in this folder and environment."""
    from accelci import config
    from accelci.workflow.halt import wait

    if config.halt_moment(config.values.convert(config.Halt, when, "--when")) == "before-tests":
        wait(config.load().settings, "The job", Path.cwd(), os.environ)


@command("attach", socket="The halted job's socket, if there are several.")
def attach(socket: str | None = None) -> None:
    """Open a shell in a halted job."""
    from accelci import config
    from accelci.workflow import attach as attaching

    attaching.attach(config.load().settings, socket)


COMMANDS = (init, matrix, report, halt, attach)
