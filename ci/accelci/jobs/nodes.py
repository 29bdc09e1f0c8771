"""Bring a cluster up, run its steps and bring it down, together or one at a time."""

import contextlib
import dataclasses
import os
import secrets
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from accelci import config, files, log, process
from accelci.cluster import bundles, commands, lease, login, planning, providers, transfer
from accelci.cluster.hosts import Hosts, private_folder
from accelci.cluster.nodes import Node
from accelci.cluster.planning import ClusterPlan
from accelci.cluster.run import Deployment, Payload, RankSimulation
from accelci.config.cluster_providers import CLUSTER_PROVIDERS
from accelci.errors import AccelciError, Unavailable, UsageError, either
from accelci.jobs import recording
from accelci.records.artifacts import Artifacts
from accelci.records.model import ClusterResult, Record, StepResult, StepStatus
from accelci.testrun.libtpu import Absence
from accelci.workflow import halt

if TYPE_CHECKING:  # Slow to import, and only a cluster with a flavor needs them.
    from accelci.flavors.lockfile import Lock
    from accelci.jobs.libtpu_choice import LibtpuChoice
    from accelci.jobs.venv import VenvRequest


@dataclass(frozen=True)
class ClusterJob:
    project: config.Project
    plan: ClusterPlan
    request: "VenvRequest | None"  # Only a cluster with a flavor has one.
    python: Path | None = None  # The Python of that flavor's venv.
    no_libtpu: Absence | None = None


def _artifacts(project: config.Project, plan: ClusterPlan) -> Path:
    return recording.artifacts_folder(project, f"nodes-{plan.name}")


def run_in_fresh_venv(job: ClusterJob, python: str | None) -> None:
    if job.request is None:
        return run(job)
    from accelci.flavors import interpreter
    from accelci.jobs import venv

    base = interpreter.find(python or job.project.settings.python)
    with venv.scratch(job.project, "nodes", base) as fresh:
        return run(dataclasses.replace(job, python=fresh))


def install(job: ClusterJob) -> None:
    _install(job, _libtpu_choice(job))


def _libtpu_choice(job: ClusterJob) -> "LibtpuChoice | None":
    if job.request is None and not (job.plan.is_simulated or job.no_libtpu):
        return None
    from accelci.jobs.libtpu_choice import LibtpuChoice

    project, settings = job.project.for_other_hosts(), job.project.settings
    is_required = settings.require_compile_check and settings.compile_check
    needed_by = "require-compile-check" if is_required else None
    accelerator, is_simulated = job.plan.accelerator, job.plan.is_simulated
    return LibtpuChoice(project, accelerator, is_simulated, job.no_libtpu, needed_by)


def _install(job: ClusterJob, choice: "LibtpuChoice | None") -> "Lock | None":
    if job.python is None or job.request is None or choice is None:
        return None

    def announce() -> None:
        if job.plan.is_simulated:
            level = f"lowering level. {choice.absence}" if choice.absence else "compiler level."
            log.info(f"The TPU is simulated at the {level}")

    choice.check_availability(job.request, job.python)
    announce()
    return choice.build_venv(job.request, job.python, announce)


def run(job: ClusterJob) -> None:
    project, plan, cluster = job.project, job.plan, job.plan.cluster
    folder, token = _artifacts(project, plan), secrets.token_hex(4)
    steps = [
        StepResult(s.name, s.on, StepStatus.NOT_RUN if s.enabled else StepStatus.DISABLED)
        for s in cluster.steps
    ]
    result = ClusterResult(cluster.provider, [], steps)
    record = Record(folder.name, plan.accelerator.name, cluster.flavor, cluster=result)
    with (
        recording.exclusive(folder),
        recording.recorded(project, record, folder) as artifacts,
        private_folder() as scratch,
    ):
        shutil.rmtree(folder / "hosts", ignore_errors=True)
        machines = plan.provider.borrowed(token)
        # Build the venv and the payload before entering `machines`, which starts the billing.
        choice = _libtpu_choice(job)
        packed = _venv(job, _install(job, choice), record, artifacts)
        payload = _payload(job, packed, folder, scratch)
        absence = choice.absence if choice else None
        end_of_life = time.monotonic() + cluster.max_lifetime
        with machines as nodes, _simulation(job, record, scratch, absence) as simulation:
            result.hosts = [node.name for node in nodes]
            with _connected(plan, nodes, token, folder) as hosts:
                max_skipped = project.settings.max_skipped
                deployment = Deployment(plan, hosts, payload, artifacts, simulation, max_skipped)
                _on_hosts(job, hosts, deployment, result, end_of_life)


@contextlib.contextmanager
def _simulation(
    job: ClusterJob, record: Record, scratch: Path, absence: Absence | None
) -> Iterator[RankSimulation | None]:
    if not (job.plan.tpu and job.plan.is_simulated):
        yield None
        return
    from accelci.testrun.simulated_ranks import SimulatedRanks

    ranks = SimulatedRanks(job.project, job.plan.tpu.type, scratch, absence)
    record.hardware, record.simulated = ranks.hardware, True
    try:
        yield ranks
    finally:
        ranks.add_results(record)
    ranks.raise_if_broken(record)


def _on_hosts(
    job: ClusterJob, hosts: Hosts, deployment: Deployment, result: ClusterResult, end_of_life: float
) -> None:
    project, plan = job.project, job.plan
    settings, name = project.settings, _artifacts(project, plan).name

    def shell() -> tuple[Path, dict[str, str]]:
        for host in hosts.all:
            enter = ["ssh", "-F", str(hosts.ssh_config), host.name] if plan.access else []
            log.info(f"  {shlex.join(enter) or host.name}: {host.folder}/tree")
        return project.root, dict(os.environ)

    with deployment.collecting(), halt.on_failure(settings, name, shell, end_of_life):
        deployment.deploy()
        halt.before_tests(settings, name, shell, end_of_life)
        deployment.steps(result.steps, end_of_life)


@contextlib.contextmanager
def _connected(
    plan: ClusterPlan, nodes: Sequence[Node], token: str, folder: Path
) -> Iterator[Hosts]:
    if plan.access:
        login.write_files(nodes, plan.access, folder)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(private_folder())
        hosts = Hosts(plan.cluster, token, folder / "ssh_config" if plan.access else None, scratch)
        stack.enter_context(hosts.opened())
        with log.step(f"Connect to {len(nodes)} nodes"):
            # We hold the lease on rented machines, so any lock on them is stale.
            hosts.connect(nodes, evicts="*" if plan.cluster.traits.is_rented else "")
        if plan.access and not plan.access.known_hosts and (folder / "known_hosts").stat().st_size:
            log.warning(
                "Host keys were trusted on first use. To check them, keep a copy of "
                f"{files.shown(folder / 'known_hosts')} and name it in known-hosts."
            )
        yield hosts


def _payload(
    job: ClusterJob, venv: transfer.Venv | None, artifacts: Path, scratch: Path
) -> Payload:
    project, plan = job.project, job.plan
    payload = Payload(scratch / "tree.tar", venv)
    env = dict(os.environ)
    if job.python:
        env["PATH"] = process.path_with(job.python.parent, env)
    process.run_each(plan.cluster.build, project.root, env, project.settings.command_timeout)
    key = [plan.access.key] if plan.access and plan.access.key else []
    never = [*key, artifacts, project.cache_dir, project.root / ".nox", project.root / ".git"]
    paths = bundles.tree_files(project.root, plan.cluster, plan.place, never)
    steps = plan.cluster.steps
    with_plugin = any(s.is_one_job or commands.pytest_args(s.run) is not None for s in steps)
    bundles.write_tree(project.root, paths, payload.tree, with_plugin)
    if payload.venv and plan.access:
        with log.step("Pack the venv"):
            bundles.write_venv(payload.venv.folder, scratch / "venv.tar")
        return dataclasses.replace(payload, venv_archive=scratch / "venv.tar")
    return payload


def _venv(
    job: ClusterJob, lock: "Lock | None", record: Record, artifacts: Artifacts
) -> transfer.Venv | None:
    if job.python is None or lock is None:
        return None
    from accelci.flavors import interpreter

    recording.add_lock(record, lock, artifacts)
    found = interpreter.inspect(job.python)
    record.python = found.markers["python_full_version"]
    return transfer.Venv(job.python.parents[1], found.version, found.platform)


def up(project: config.Project, name: str | None) -> None:
    plan = planning.for_machines(planning.chosen(project, name))
    machines = plan.provider.borrowed(lease.UP, keep=True)
    folder = _artifacts(project, plan)
    with (
        recording.exclusive(folder),
        machines as nodes,
        _connected(plan, nodes, secrets.token_hex(4), folder),
    ):
        _list(nodes)
    if plan.access:
        log.info(f"Log in with: ssh -F {shlex.quote(files.shown(folder / 'ssh_config'))} NODE")


def _list(nodes: Sequence[Node]) -> None:
    log.table([("node", "address"), *((node.name, node.address) for node in nodes)])


def down(project: config.Project, name: str | None, force: bool) -> None:
    # No plan is made, since rented machines must be given back even if the ssh key is missing.
    providers.for_cluster(planning.chosen(project, name)).down(force)


def reap(project: config.Project, name: str | None) -> None:
    names = [name] if name else list(project.settings.clusters)
    clusters = [planning.chosen(project, each) for each in names]
    rented = [named for named in clusters if named.cluster.traits.is_rented]
    if not rented:
        kinds = either((n for n, traits in CLUSTER_PROVIDERS.items() if traits.is_rented), quote="")
        raise UsageError(f"nodes.reap is for {kinds} clusters, and there is none to look at.")
    problems = []
    for named in rented:  # A failure must not leave the other clusters running.
        try:
            providers.for_cluster(named).reap()
        except AccelciError as error:
            problems.append(str(error))
    if problems:
        raise Unavailable("\n".join(problems))


def write_files(
    project: config.Project, name: str | None, output: Path | None, hosts_file: Path | None
) -> None:
    plan = planning.for_machines(planning.chosen(project, name))
    if plan.access is None:
        raise UsageError(f"{plan.name} is local: there is nothing to log in to.")
    nodes = plan.provider.nodes()
    if hosts_file:
        login.add_entries(hosts_file, nodes)
    folder = output or _artifacts(project, plan)
    with contextlib.nullcontext() if output else recording.exclusive(folder):
        login.write_files(nodes, plan.access, folder)
    _list(nodes)
    log.info(f"Wrote ssh_config, hostfile and hostfile_mpi to {files.shown(folder)}.")
