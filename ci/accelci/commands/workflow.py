"""Commands for CI workflows."""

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
    switch,
    value,
    value_with_default,
)
from accelci.commands.shared import JsonOption
from accelci.errors import UsageError, either


class _FormatOption(Options):
    format = value(
        f"The CI provider: {either(ci_providers.WITH_WORKFLOWS, quote='')} "
        f"(default: {ci_providers.DEFAULT.name})."
    )

    @property
    def provider(self) -> WorkflowProvider:
        from accelci import config

        name = self.format or ci_providers.DEFAULT.name
        return config.values.choose(ci_providers.WITH_WORKFLOWS, name, "--format")


class _InitOptions(_FormatOption):
    source = value("Where nox gets accelci (default: where this copy came from).")
    update = switch("Only rewrite the workflow from config, and show the difference.")
    force = switch("With --update, also overwrite your edits outside the marked places.")


def _init(options: _InitOptions) -> None:
    from accelci import config
    from accelci.jobs.init import init
    from accelci.workflow import workflow_file

    project = config.load()
    if options.update:
        present = [] if options.format else workflow_file.providers_in_use(project)
        for provider in present or [options.provider]:
            workflow_file.update(project, provider, options.force)
    elif options.force:
        raise UsageError("--force is for --update. `init` alone overwrites nothing.")
    else:
        init(project, options.provider, options.source)


class _MatrixOptions(_FormatOption):
    event = value("pull-request, push, schedule or manual (default: CI's own, or all jobs).")


def _matrix(options: _MatrixOptions) -> None:
    from accelci import config
    from accelci.config.types import CiEvent
    from accelci.jobs import workflow

    event = config.values.convert(CiEvent | None, options.event, "--event")
    due = workflow.due_jobs(config.load(), event)
    if options.format is None and os.isatty(1):
        workflow.show_matrix(due)
    else:
        print(workflow.matrix_json(due.started, options.provider))


class _ReportOptions(Options):
    path = positional(
        "A run.json, a folder of runs or an artifact zip. Under invoke, more go after --."
    )
    output = value("Write the Markdown here.")
    timings = value("Also write the tests' durations here, for the shard-timings setting.")


def _report(options: _ReportOptions) -> None:
    from accelci.jobs.report import write_report

    write_report([options.path, *options.rest], options.output, options.timings)


class _TwoRuns(Options):
    base = positional("The run before the change: a run.json, a folder of runs or an artifact zip.")
    head = positional("The run after the change.")


class _ChangedOptions(_TwoRuns, JsonOption):
    pass


def _changed(options: _ChangedOptions) -> None:
    from accelci.jobs.changed import show

    show(Path(options.base), Path(options.head), options.json)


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
        "Add noxfile.py, tasks.py, config and a workflow, where they are missing.",
        _InitOptions,
        _init,
    ),
    Command("matrix", "Print the job matrix as JSON.", _MatrixOptions, _matrix),
    Command(
        "report",
        "Merge run records into one Markdown page.",
        _ReportOptions,
        _report,
        Rest.MORE_PATHS,
    ),
    Command(
        "changed",
        "Print the tests whose fingerprints are not the same in BASE and HEAD.",
        _ChangedOptions,
        _changed,
    ),
    Command("halt", "Wait for `attach`, in this folder and environment.", _HaltOptions, _halt),
    Command("attach", "Open a shell in a halted job.", _AttachOptions, _attach),
]
