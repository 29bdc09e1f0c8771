"""This module declares the commands that serve a CI workflow."""

import os
from pathlib import Path
from typing import Any

from accelci import ci_providers
from accelci.ci_providers.interface import WorkflowProvider
from accelci.commands.declaration import (
    Command,
    Options,
    Rest,
    positional,
    value,
    value_with_default,
)
from accelci.errors import either


class _FormatOption(Options):
    format = value_with_default(
        ci_providers.DEFAULT.name,
        f"The CI provider: {either(ci_providers.WITH_WORKFLOWS, quote='')} "
        f"(default: {ci_providers.DEFAULT.name}).",
    )

    @property
    def provider(self) -> WorkflowProvider:
        from accelci import config

        return config.values.choose(ci_providers.WITH_WORKFLOWS, self.format, "--format")


class _InitOptions(_FormatOption):
    source = value("Where nox gets accelci (default: where this copy came from).")


def _init(options: _InitOptions) -> None:
    from accelci import config
    from accelci.workflow import scaffold

    scaffold.init(config.load(), options.provider, options.source)


def _matrix(options: _FormatOption) -> None:
    from accelci import config
    from accelci.jobs.workflow import matrix_json

    print(matrix_json(config.load(), options.provider))


class _ReportOptions(Options):
    path = positional(
        "A run.json, a folder of runs or an artifact zip. Under invoke, more go after --."
    )
    output = value("Write the Markdown here.")
    timings = value("Also write the tests' durations here, for the shard-timings setting.")


def _report(options: _ReportOptions) -> None:
    from accelci.jobs.workflow import write_report

    write_report([options.path, *options.rest], options.output, options.timings)


class _HaltOptions(Options):
    when = value_with_default(
        "before-tests", "A value of the `halt` setting; with never or on-failure, do not wait."
    )


def _halt(options: _HaltOptions) -> None:
    from accelci import config
    from accelci.workflow.halt import wait

    when = config.values.convert(config.Halt, options.when, "--when")
    if config.halt_moment(when) == "before-tests":
        wait(config.load().settings, "The job", Path.cwd(), os.environ)


class _AttachOptions(Options):
    socket = value("The halted job's socket, if there are several.")


def _attach(options: _AttachOptions) -> None:
    from accelci import config
    from accelci.workflow.attach import attach

    attach(config.load().settings, options.socket)


COMMANDS: list[Command[Any]] = [
    Command(
        "init",
        "Add noxfile.py, tasks.py, config and a workflow. Overwrites nothing.",
        _InitOptions,
        _init,
    ),
    Command("matrix", "Print the job matrix as JSON.", _FormatOption, _matrix),
    Command(
        "report",
        "Merge run records into one Markdown page.",
        _ReportOptions,
        _report,
        Rest.MORE_PATHS,
    ),
    Command("halt", "Wait for `attach`, in this folder and environment.", _HaltOptions, _halt),
    Command("attach", "Open a shell in a halted job.", _AttachOptions, _attach),
]
