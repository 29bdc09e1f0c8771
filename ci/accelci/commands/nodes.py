"""Commands for multi-node clusters."""

from pathlib import Path
from typing import Any

from accelci.commands.declaration import (
    Command,
    DryRunOption,
    Options,
    repeated,
    switch,
    value,
)
from accelci.commands.shared import LibtpuOption, LockOption, VersionOptions


class _ClusterOption(Options):
    cluster = value("The cluster's name in config (default: the only one).")


class StepOptions(Options):
    step = repeated("Run only this step, even a disabled one. Repeatable.")
    local = switch("Run the steps as processes on this machine, and simulate their TPU.")


class _VenvPythonOption(Options):
    python = value("The Python for the flavor's venv: a version or a path.")


class _NodesRunOptions(
    _ClusterOption, StepOptions, _VenvPythonOption, LockOption, DryRunOption, LibtpuOption
):
    pass


def _run(options: _NodesRunOptions) -> None:
    from accelci import config
    from accelci.cluster import planning
    from accelci.jobs import nodes

    project = config.load()
    plan = planning.for_run(project, options.cluster, options.local, options.step)
    request = VersionOptions(options.given).for_venv(plan.cluster.flavor, Path())
    if options.dry_run:
        planning.show(plan)
    else:
        job = nodes.ClusterJob(project, plan, request, no_libtpu=options.libtpu_absence)
        nodes.run_in_fresh_venv(job, options.python)


def _up(options: _ClusterOption) -> None:
    from accelci import config
    from accelci.jobs import nodes

    nodes.up(config.load(), options.cluster)


class _DownOptions(_ClusterOption):
    force = switch("Also when another job or user has the cluster.")


def _down(options: _DownOptions) -> None:
    from accelci import config
    from accelci.jobs import nodes

    nodes.down(config.load(), options.cluster, options.force)


class _FilesOptions(_ClusterOption):
    output = value("The folder to write to (default: the cluster's artifacts folder).")
    hosts_file = value("Also give each node's name its address in this file, such as /etc/hosts.")


def _files(options: _FilesOptions) -> None:
    from accelci import config
    from accelci.jobs import nodes

    output = Path(options.output) if options.output else None
    hosts_file = Path(options.hosts_file) if options.hosts_file else None
    nodes.write_files(config.load(), options.cluster, output, hosts_file)


class _ReapOptions(Options):
    cluster = value("The cluster's name in config (default: all).")


def _reap(options: _ReapOptions) -> None:
    from accelci import config
    from accelci.jobs import nodes

    nodes.reap(config.load(), options.cluster)


COMMANDS: list[Command[Any]] = [
    Command(
        "nodes.run",
        "Bring a cluster up, deploy, run its steps, collect the results and bring it down.",
        _NodesRunOptions,
        _run,
    ),
    Command(
        "nodes.up",
        "Start a cluster and check that its nodes answer. It stays up until nodes.down.",
        _ClusterOption,
        _up,
    ),
    Command(
        "nodes.down",
        "End this job's processes on a cluster and deallocate it. Safe to repeat.",
        _DownOptions,
        _down,
    ),
    Command("nodes.files", "Write a cluster's ssh config and hostfiles.", _FilesOptions, _files),
    Command(
        "nodes.reap",
        "Deallocate the configured scale sets whose expiry tag has passed.",
        _ReapOptions,
        _reap,
    ),
]
