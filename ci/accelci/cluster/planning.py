"""Plan a cluster's run, and check all that can be checked without a machine."""

import dataclasses
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accelci import config, log, redact
from accelci.accelerators import ACCELERATORS, CPU, Accelerator
from accelci.cluster import chips, commands, login, providers
from accelci.cluster.nodes import Node
from accelci.cluster.providers.interface import ClusterProvider, NamedCluster
from accelci.config.cluster import Cluster, Step
from accelci.config.cluster_providers import LOCAL_PROVIDER
from accelci.errors import Unavailable, UsageError, suggestion


@dataclass(frozen=True)
class ClusterPlan:
    name: str
    cluster: Cluster
    provider: ClusterProvider
    nodes: Sequence[Node]  # Empty if a cloud must be asked for them.
    access: login.Login | None  # Processes on this machine need no login.
    env: Mapping[str, str]
    platforms: str | None  # JAX_PLATFORMS, so that JAX cannot fall back to another platform.
    tpu: chips.ClusterTpu | None = None  # Set if it is simulated, or its chips are to be divided.

    @property
    def place(self) -> str:
        return self.provider.named.place

    @property
    def accelerator(self) -> Accelerator:
        return _accelerator(self.cluster)

    @property
    def is_simulated(self) -> bool:
        return bool(self.tpu and self.tpu.is_simulated)


def chosen(project: config.Project, name: str | None) -> NamedCluster:
    clusters = project.settings.clusters
    if not clusters:
        raise UsageError("No cluster is configured. Add a `clusters.NAME` table with a provider.")
    if name is None and len(clusters) > 1:
        raise UsageError(f"Give --cluster. {suggestion('', clusters)}")
    name = next(iter(clusters)) if name is None else name
    if name not in clusters:
        raise UsageError(f"Unknown cluster {name!r}. {suggestion(name, clusters)}")
    return NamedCluster(name, clusters[name], project.root)


def for_machines(named: NamedCluster) -> ClusterPlan:
    cluster, access, provider = named.cluster, None, providers.for_cluster(named)
    if cluster.traits.is_remote:
        access = login.find(named.root, cluster, named.place)
    else:
        cluster = dataclasses.replace(cluster, accelerator=cluster.accelerator or CPU.name)
    platforms = _accelerator(cluster).jax_platforms if cluster.accelerator else None
    nodes = provider.listed_nodes()
    return ClusterPlan(named.name, cluster, provider, nodes, access, {}, platforms)


def _accelerator(cluster: Cluster) -> Accelerator:
    return ACCELERATORS[cluster.accelerator or CPU.name]


def _has_tpus(cluster: Cluster) -> bool:
    return _accelerator(cluster).has_types


def _as_local(named: NamedCluster) -> Cluster:
    """Return a cluster with the same steps, as processes on this machine's CPUs."""
    remote, blank = named.cluster, Cluster(LOCAL_PROVIDER)
    hosts = chips.listed_hosts(remote, named.place) if remote.traits.is_remote else remote.nodes
    return dataclasses.replace(
        remote,
        provider=LOCAL_PROVIDER,
        nodes=hosts,
        steps=tuple(dataclasses.replace(step, container=None) for step in remote.steps),
        accelerator=remote.accelerator if _has_tpus(remote) else CPU.name,
        **{key: getattr(blank, key) for key in remote.traits.keys},
    )


def for_run(
    project: config.Project, name: str | None, local: bool, only: Sequence[str]
) -> ClusterPlan:
    named = chosen(project, name)
    plan = for_machines(dataclasses.replace(named, cluster=_as_local(named)) if local else named)
    cluster = dataclasses.replace(plan.cluster, steps=_selected(plan, only))
    plan = dataclasses.replace(plan, cluster=cluster, env=_environment(project, plan))
    if _has_tpus(cluster) and not local:
        plan = dataclasses.replace(plan, tpu=chips.real(project, cluster, plan.place))
    elif _has_tpus(cluster) and any(s.enabled and s.is_one_job for s in cluster.steps):
        tpu = chips.simulated(project, named.cluster, len(plan.nodes), plan.place)
        plan = dataclasses.replace(plan, tpu=tpu)
    if local:
        plan = dataclasses.replace(plan, platforms=CPU.jax_platforms)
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
        flavor = project.flavor(cluster.flavor, plan.accelerator)
        env = {**flavor.own_env, **project.settings.env, **flavor.env}
    if absent := [name for name in cluster.pass_env if name not in os.environ]:
        raise UsageError(f"{plan.place}.pass-env: {absent[0]} is not set. Set it, even to nothing.")
    return {**env, **{name: os.environ[name] for name in cluster.pass_env}, **cluster.env}


def _check(plan: ClusterPlan, step: Step) -> None:
    where = f"{plan.place}, step {step.name}"
    if step.on == "jax" and not commands.split_python(step.run):
        raise UsageError(
            f'{where}: on = "jax" runs Python, as in ["python", "train.py"] or ["pytest", "tests"].'
        )
    if plan.tpu and (addresses := [node.address for node in plan.nodes]):
        plan.tpu.grid(step, addresses, plan.place)  # Raises if the ranks do not fit the chips.
    if step.on == "mpi" and plan.access and not (plan.access.key or os.getenv("SSH_AUTH_SOCK")):
        raise UsageError(f"{where}: mpirun logs in to the other hosts. Set `key`, or run an agent.")


def show(plan: ClusterPlan) -> None:
    cluster = plan.cluster
    log.info(f"{plan.name}: {plan.provider.describe()}")
    if plan.tpu and plan.is_simulated:
        log.info(f"The Python ranks are hosts of a SIMULATED TPU {plan.tpu.type.name}.")
    for command in cluster.build:
        log.info(f"Build: {redact.command(command)}")
    venv = [f"the venv of {cluster.flavor} for {cluster.accelerator}"] if cluster.flavor else []
    log.info(f"Deploy: {', '.join(['the working tree', *cluster.deploy, *venv])}")
    rows = [("step", "on", "limit", "note", "command")]
    for step in cluster.steps:
        on = step.on + (f" in {step.container}" if step.container else "")
        note = ""
        if not step.enabled:
            note = "disabled"
        elif step.continue_on_error:
            note = "may fail"
        rows.append((step.name, on, f"{step.timeout:g} s", note, redact.command(step.run)))
    log.table(rows)
