"""What a cluster's run will do, with everything checked that needs no machine."""

import dataclasses
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accelci import config, files, log, redact
from accelci.cluster import login, nodes, scripts
from accelci.cluster.nodes import Node
from accelci.config.cluster import Cluster, Step
from accelci.errors import Unavailable, UsageError, suggestion

MAX_HOSTFILE_BYTES = 2**20
DEFAULT_LOCAL_NODES = 2


@dataclass(frozen=True)
class ClusterPlan:
    name: str
    cluster: Cluster
    nodes: Sequence[Node]  # Empty if only the provider knows them.
    access: login.Login | None  # None for processes on this machine.
    env: Mapping[str, str]

    @property
    def place(self) -> str:
        return f"clusters.{self.name}"


def chosen(project: config.Project, name: str | None) -> tuple[str, Cluster]:
    clusters = project.settings.clusters
    if not clusters:
        raise UsageError("No cluster is configured. Add a `clusters.NAME` table with a provider.")
    if name is None and len(clusters) > 1:
        raise UsageError(f"Give --cluster. {suggestion('', clusters)}")
    name = next(iter(clusters)) if name is None else name
    if name not in clusters:
        raise UsageError(f"Unknown cluster {name!r}. {suggestion(name, clusters)}")
    return name, clusters[name]


def for_machines(project: config.Project, name: str | None) -> ClusterPlan:
    name, cluster = chosen(project, name)
    place = f"clusters.{name}"
    if cluster.provider == "local":
        return _local(name, cluster, cluster.nodes)
    access = login.find(project.root, cluster, place)
    listed = _listed(project, cluster, place) if cluster.provider == "ssh" else []
    return ClusterPlan(name, cluster, listed, access, {})


def _local(name: str, cluster: Cluster, count: int | None) -> ClusterPlan:
    if (count := count or DEFAULT_LOCAL_NODES) > nodes.MAX_NODES:
        raise UsageError(f"clusters.{name}.nodes is over the limit of {nodes.MAX_NODES}.")
    cluster = dataclasses.replace(cluster, accelerator=cluster.accelerator or "cpu")
    return ClusterPlan(name, cluster, nodes.local(count), None, {})


def _listed(project: config.Project, cluster: Cluster, place: str) -> list[Node]:
    lines, source = list(cluster.hosts), f"{place}.hosts"
    if cluster.hostfile:
        path = login.given_file(project.root, cluster.hostfile, f"{place}.hostfile")
        lines, source = files.read_text(path, MAX_HOSTFILE_BYTES).split("\n"), files.shown(path)
    return nodes.first(nodes.parse(lines, cluster, source), cluster, source)


def for_run(
    project: config.Project, name: str | None, here: bool, only: Sequence[str]
) -> ClusterPlan:
    """`here` runs any cluster's steps as local processes on CPUs, outside containers."""
    if here:
        name, remote = chosen(project, name)
        steps = tuple(dataclasses.replace(step, container=None) for step in remote.steps)
        cluster = dataclasses.replace(remote, steps=steps, accelerator="cpu")
        plan = _local(name, cluster, remote.nodes or len(remote.hosts))
    else:
        plan = for_machines(project, name)
    cluster = dataclasses.replace(plan.cluster, steps=_selected(plan, only))
    plan = dataclasses.replace(plan, cluster=cluster, env=_environment(project, plan))
    for step in cluster.steps:
        if step.enabled:
            _check(plan, step)
    if plan.access and not shutil.which("ssh"):
        raise Unavailable("There is no ssh here. Install OpenSSH's client, or pass --local.")
    return plan


def _selected(plan: ClusterPlan, only: Sequence[str]) -> tuple[Step, ...]:
    steps = plan.cluster.steps
    names = [step.name for step in steps]
    for name in only:
        if name not in names:
            raise UsageError(f"Unknown step {name!r}. {suggestion(name, names)}")
    if only:
        steps = tuple(dataclasses.replace(step, enabled=step.name in only) for step in steps)
    if not any(step.enabled for step in steps):
        raise UsageError(f"{plan.place} has no step to run. Add or enable one.")
    return steps


def _environment(project: config.Project, plan: ClusterPlan) -> dict[str, str]:
    cluster, env = plan.cluster, {}
    if cluster.flavor:
        flavor = project.flavor(cluster.flavor, cluster.accelerator or "cpu")
        env = {**flavor.own_env, **project.settings.env, **flavor.env}
    if absent := [name for name in cluster.pass_env if name not in os.environ]:
        raise UsageError(f"{plan.place}.pass-env: {absent[0]} is not set. Set it, even to nothing.")
    return {**env, **{name: os.environ[name] for name in cluster.pass_env}, **cluster.env}


def _check(plan: ClusterPlan, step: Step) -> None:
    where = f"{plan.place}, step {step.name}"
    if step.on == "jax" and not scripts.python_command(step.run):
        raise UsageError(
            f'{where}: on = "jax" runs Python, as in ["python", "train.py"] or ["pytest", "tests"].'
        )
    sharing = step.processes_per_node * (1 if plan.access else len(plan.nodes))
    if step.on == "jax" and plan.cluster.accelerator == "tpu" and sharing > 1:
        raise UsageError(f'{where}: a TPU host takes one JAX process. Use accelerator = "cpu".')
    if step.on == "mpi" and plan.access and not (plan.access.key or os.getenv("SSH_AUTH_SOCK")):
        raise UsageError(f"{where}: mpirun logs in to the other hosts. Set `key`, or run an agent.")


def show(plan: ClusterPlan) -> None:
    cluster = plan.cluster
    where = ", ".join(node.name for node in plan.nodes) or f"the scale set {cluster.scale_set}"
    log.info(f"{plan.name}: {where if plan.access else f'{where}, as processes on this machine'}")
    for command in cluster.build:
        log.info(f"Build: {redact.command(command)}")
    venv = [f"the venv of {cluster.flavor} for {cluster.accelerator}"] if cluster.flavor else []
    log.info(f"Deploy: {', '.join(['the working tree', *cluster.deploy, *venv])}")
    rows = [("step", "on", "limit", "note", "command")]
    for step in cluster.steps:
        on = step.on + (f" in {step.container}" if step.container else "")
        note = "disabled" if not step.enabled else "may fail" if step.continue_on_error else ""
        rows.append((step.name, on, f"{step.timeout:g} s", note, redact.command(step.run)))
    log.table(rows)
