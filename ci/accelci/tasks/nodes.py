"""The tasks of multi-node clusters."""

from collections.abc import Sequence
from pathlib import Path

from accelci.tasks.command import command

_CLUSTER = "The cluster's name in config (default: the only one)."


@command(
    "nodes.run",
    cluster=_CLUSTER,
    step="Run only this step, even a disabled one. Repeatable.",
    local="Run the steps as processes on this machine, whatever the provider.",
    python="The Python for the flavor's venv: a version or a path.",
    lock="Install this lock in place of resolving the flavor.",
    dry_run="Print the plan and run nothing.",
)
def run(
    cluster: str | None = None,
    step: Sequence[str] = (),
    local: bool = False,
    python: str | None = None,
    lock: str | None = None,
    dry_run: bool = False,
) -> None:
    """Bring a cluster up, deploy, run its steps, collect the results and bring it down."""
    from accelci import arguments, config
    from accelci.cluster import planning
    from accelci.jobs import nodes

    project = config.load()
    plan = planning.for_run(project, cluster, local, step)
    request = arguments.venv_request(plan.cluster.flavor, {"lock": lock} if lock else {}, Path())
    if dry_run:
        planning.show(plan)
    else:
        nodes.run_in_fresh_venv(nodes.ClusterJob(project, plan, request), python)


@command("nodes.up", cluster=_CLUSTER)
def up(cluster: str | None = None) -> None:
    """Start a cluster and check that its nodes answer. It stays up until nodes.down."""
    from accelci import config
    from accelci.jobs import nodes

    nodes.up(config.load(), cluster)


@command("nodes.down", cluster=_CLUSTER, force="Also when another job or user has the cluster.")
def down(cluster: str | None = None, force: bool = False) -> None:
    """End this job's processes on a cluster and deallocate it. Safe to repeat."""
    from accelci import config
    from accelci.jobs import nodes

    nodes.down(config.load(), cluster, force)


@command(
    "nodes.files",
    cluster=_CLUSTER,
    output="The folder to write to (default: the cluster's artifacts folder).",
    hosts_file="Also give each node's name its address in this file, such as /etc/hosts.",
)
def files(
    cluster: str | None = None, output: str | None = None, hosts_file: str | None = None
) -> None:
    """Write a cluster's ssh config and hostfiles."""
    from accelci import config
    from accelci.jobs import nodes

    paths = (Path(text) if text else None for text in (output, hosts_file))
    nodes.write_files(config.load(), cluster, *paths)


@command("nodes.reap", cluster="The cluster's name in config (default: all).")
def reap(cluster: str | None = None) -> None:
    """Deallocate the configured scale sets whose expiry tag has passed."""
    from accelci import config
    from accelci.jobs import nodes

    nodes.reap(config.load(), cluster)


COMMANDS = (run, up, down, files, reap)
