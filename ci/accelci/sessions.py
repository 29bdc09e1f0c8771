"""Register the Nox sessions. Jobs are imported on use, which keeps `nox -l` quick."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path

import nox

from accelci import config, log, process, pyenv, signals
from accelci.accelerators import Accelerator
from accelci.commands import parsing
from accelci.commands.declaration import (
    DryRunOption,
    Options,
    optional_value,
    repeated,
    switch,
    value,
)
from accelci.commands.nodes import StepOptions
from accelci.commands.shared import LibtpuOption, LockOption, MultiHostOption, VersionOptions
from accelci.commands.test import TestOptions
from accelci.config.cuda import CudaBuild, Toolkit
from accelci.config.values import convert
from accelci.cudart import cells
from accelci.errors import (
    AllowedFailure,
    Interrupted,
    UsageError,
    exit_code_of,
    suggestion,
)

__all__ = ["register"]


def register() -> None:
    """Add the sessions that the project's config calls for. None of them runs by default."""
    try:
        project = config.load()
    except Exception as error:
        log.failure(error)
        raise SystemExit(exit_code_of(error)) from None
    # Otherwise nox reuses a venv that was made from another Python than the one now asked for.
    os.environ.setdefault("NOX_ENABLE_STALENESS_CHECK", "1")
    pyenv.offer(project.settings.python)
    # Otherwise nox skips a session whose Python is missing, and exits 0.
    nox.options.error_on_missing_interpreters = True
    for accelerator in map(project.accelerator, dict.fromkeys(project.settings.accelerators)):
        for name, flavor in project.settings.flavors.items():
            if flavor.suits(accelerator):
                _add(
                    f"{accelerator}_tests-{name}",
                    f"Run the tests on {accelerator.name.upper()} with the flavor {name}.",
                    project,
                    functools.partial(_tests, project, accelerator, name),
                )
    summary = "Give the workflow its job matrix."
    _add("ci_matrix", summary, project, functools.partial(_matrix, project), has_venv=False)
    if any(runner.only_changed for runner in project.settings.runners):
        summary = "Choose the hardware jobs of a pull request, and the tests that they leave out."
        _add("ci_changes", summary, project, functools.partial(_changes, project), has_venv=False)
    summary = "Merge the jobs' records, and fail unless every job of the matrix has passed."
    _add("ci_report", summary, project, functools.partial(_report, project), has_venv=False)
    if build := project.settings.cuda_build:
        for cell in cells.cells(build):
            body = functools.partial(_cuda_build, project, build, cell)
            _add(cell.session, f"Build and check {cell.label}.", project, body)
    for name, cluster in project.settings.clusters.items():
        summary = f"Bring {name} up, deploy, run its steps and bring it down."
        body = functools.partial(_nodes, project, name)
        _add(f"nodes-{name}", summary, project, body, has_venv=cluster.flavor is not None)


def _add(
    name: str,
    summary: str,
    project: config.Project,
    body: Callable[[nox.Session], None],
    has_venv: bool = True,
) -> None:
    def run(session: nox.Session) -> None:
        process.open_standard_streams()
        try:
            with signals.cancellable():
                body(session)
        except AllowedFailure as error:
            session.skip(log.plain(str(error)))
        except Exception as error:
            log.failure(error)
            session.error(f"accelci exit code {exit_code_of(error)}")
        except Interrupted as error:
            log.error(f"{name} was {error}.")
            raise SystemExit(error.exit_code) from None

    run.__doc__ = summary
    nox.session(
        name=name,
        python=project.settings.python if has_venv else False,
        venv_backend="uv" if has_venv else "none",
        reuse_venv=True,
        default=False,
        allow_parallel=False,
    )(run)


def _own_python(session: nox.Session) -> Path:
    if session.venv_backend == "none":
        raise UsageError(
            "This session syncs a venv of its own and would empty yours. Leave out --no-venv, "
            "or test an existing Python with `accelci test.tpu --python PATH`."
        )
    return Path(session.bin, "python").absolute()


def _is_enabled(run: Callable[..., object]) -> bool:
    """Tell whether nox executes `session.run` or `session.run_install`, or skips it."""
    # nox's --install-only and --no-install flags are not public, so try an empty command.
    return run("/bin/sh", "-c", "", silent=True, log=False, external=True) is not None


def _matrix(project: config.Project, session: nox.Session) -> None:
    from accelci.jobs.workflow import announce_matrix

    announce_matrix(project)


def _downloads(project: config.Project, options: Options) -> list[Path]:
    given = dict.fromkeys(options.rest)
    return list(map(Path, given)) or [project.root / project.settings.artifacts]


class _ChangesSessionOptions(Options):
    jobs = optional_value("The output `jobs` of ci_matrix.")
    base = value("The folder with the base commit's records.")
    output = value("The folder to upload for the hardware jobs and the last job.")


def _changes(project: config.Project, session: nox.Session) -> None:
    from accelci.jobs.choose_tests import choose

    options = parsing.from_session(_ChangesSessionOptions, session.posargs)
    if options.jobs is None or not (options.base and options.output):
        raise UsageError(
            "ci_changes is a workflow's step, and needs --jobs, --base and --output. "
            "To compare two runs here, use `accelci changed BASE HEAD`."
        )
    paths = _downloads(project, options)
    choose(project, paths, str(options.jobs), Path(options.base), Path(options.output))


class _ReportSessionOptions(Options):
    jobs = optional_value("The output `jobs` of ci_matrix (default: those of config's runners).")
    repeat_verdict = switch("In a run that another label has started, end as the tests' run does.")
    result = repeated("How one of the workflow's jobs ended, as NAME=RESULT. Repeatable.")
    base = value("The default branch's cost figures. Only a pull request does not add to them.")
    evidence = value("Except for a pull request, keep the records that ci_changes needs here.")


def _report(project: config.Project, session: nox.Session) -> None:
    from accelci.jobs.report import judge_workflow, repeat_verdict

    options = parsing.from_session(_ReportSessionOptions, session.posargs)
    if options.repeat_verdict:
        repeat_verdict(project)
    else:
        base = Path(options.base) if options.base else None
        jobs = None if options.jobs is None else str(options.jobs)
        evidence = Path(options.evidence) if options.evidence else None
        judge_workflow(project, _downloads(project, options), jobs, options.result, base, evidence)


class _TestSessionOptions(TestOptions, VersionOptions, LibtpuOption, MultiHostOption):
    pass


def _tests(
    project: config.Project, accelerator: Accelerator, flavor: str, session: nox.Session
) -> None:
    from accelci.jobs import test, workflow

    options = parsing.from_session(_TestSessionOptions, session.posargs)
    project = workflow.for_this_job(project, options.suite)
    if options.python:
        raise UsageError("A session's Python is chosen by nox: put --force-python before `--`.")
    keep = not _is_enabled(session.run_install)
    request = options.for_venv(flavor, Path(session.invoked_from), keep)
    python = _own_python(session)
    job = test.TestJob(project, session.name, accelerator, python, options.for_run(), request)
    if _is_enabled(session.run) or options.dry_run:
        test.test(job)
    else:
        test.install_only(job)


class _BuildSessionOptions(LockOption, DryRunOption):
    toolkit = value("Take the toolkit from pypi or from the system.")


def _cuda_build(
    project: config.Project, build: CudaBuild, cell: cells.Cell, session: nox.Session
) -> None:
    from accelci.jobs import cuda_build, workflow

    options = parsing.from_session(_BuildSessionOptions, session.posargs)
    toolkit = convert(Toolkit, options.toolkit or build.toolkit, "--toolkit")
    project, runner = workflow.for_this_job(project, None), workflow.runner_of_this_job(project)
    env = {**build.env, **(runner.env if runner else {})}
    job = cuda_build.BuildJob(
        project,
        dataclasses.replace(build, toolkit=toolkit, args=(*build.args, *options.rest), env=env),
        cell,
        _own_python(session),
        lock=options.read_lock(Path(session.invoked_from)),
        keep_installed=not _is_enabled(session.run_install),
    )
    if options.dry_run:
        cuda_build.show(job)
    elif _is_enabled(session.run):
        cuda_build.run(job)
    else:
        cuda_build.install(job)


class _NodesSessionOptions(StepOptions, VersionOptions, DryRunOption, LibtpuOption):
    pass


def _nodes(project: config.Project, name: str, session: nox.Session) -> None:
    from accelci.cluster import planning
    from accelci.jobs import nodes

    options = parsing.from_session(_NodesSessionOptions, session.posargs)
    if options.rest:
        hint = suggestion(options.rest[0], [option.flag for option in options.declared()])
        raise UsageError(f"{session.name} does not take {options.rest[0]!r}. {hint}")
    plan = planning.for_run(project, name, options.local, options.step)
    keep = not _is_enabled(session.run_install)
    request = options.for_venv(plan.cluster.flavor, Path(session.invoked_from), keep)
    python = _own_python(session) if request else None
    job = nodes.ClusterJob(project, plan, request, python, options.libtpu_absence)
    if options.dry_run:
        planning.show(plan)
    elif _is_enabled(session.run):
        nodes.run(job)
    else:
        nodes.install(job)
