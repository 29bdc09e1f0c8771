"""Run a step under the head node's mpirun. No private key leaves this machine."""

import contextlib
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from accelci import process
from accelci.cluster import login
from accelci.cluster.hosts import Host, Hosts
from accelci.cluster.scripts import LAUNCHER, Scripts, write_command
from accelci.errors import Unavailable

_TAG = re.compile(r"\[[^\[\]\s]+,(\d+)\]<std(?:out|err)>:")  # From mpirun's --tag-output.
AGENT_SECONDS = 10

# Open MPI 4 and 5 ignore each other's variables but not each other's flags, so no flags are used.
_DEFAULTS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # With binding, JAX would get a single core.
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",  # Only the head can log in to the others.
    "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
}
_MISPLACED = "mpirun put this rank on another node. Leave the mapping out of mpi-args."
_ENTER_RANK = 'rank=$OMPI_COMM_WORLD_RANK; shift $((rank / $1 + 1)); . "$1/rank.sh"'


class TaggedOutput:
    """Reassemble each rank's lines from mpirun's output.

    mpirun tags each piece that a rank writes, so one line may hold pieces from several ranks.
    """

    def __init__(self, signature: str) -> None:
        self._greeting = _greeting(signature)
        self._padding = 0  # Open MPI 5 puts a space after the tag.
        self._partial: dict[int, str] = {}

    def lines(self, text: str | None) -> list[tuple[int | None, str]]:
        """Return the lines that `text` completes, each with its rank, or None for mpirun's own.

        Pass None at the end of the output, to get the unfinished lines.
        """
        if text is None:
            return [(rank, self._partial.pop(rank)) for rank in list(self._partial)]
        own, *tagged = _TAG.split(text)
        whole: list[tuple[int | None, str]] = [(None, own)] if own or not tagged else []
        for rank, piece in zip(map(int, tagged[::2]), tagged[1::2], strict=True):
            if piece.lstrip() == self._greeting:
                self._padding = len(piece) - len(self._greeting)
                return whole
            self._partial[rank] = self._partial.get(rank, "") + piece[self._padding :]
        return [*whole, (rank, self._partial.pop(rank))] if tagged else whole


def _greeting(signature: str) -> str:
    return f"{signature}-start"


def _alias(host: Host) -> str:
    """Invent a host name. Open MPI shortens real ones, and skips ssh for one that is its own."""
    return f"accelci-node{host.index}"


@contextlib.contextmanager
def launch(
    hosts: Hosts, access: login.Login | None, scripts: Scripts
) -> Iterator[tuple[list[str], str]]:
    """Yield the command that starts mpirun, and its input."""
    _write_rank_scripts(hosts, scripts)
    head, step = hosts.all[0], scripts.step
    folder, count = scripts.folder(head), len(scripts.ranks)
    argv = ["mpirun", "--tag-output", "-np", str(count), "--hostfile", f"{folder}/hostfile"]
    argv += [*step.mpi_args, "sh", "-c", _ENTER_RANK, "sh", str(step.processes_per_node)]
    argv += [scripts.folder(host) for host in hosts.all]
    env, written = dict(_DEFAULTS), {"hostfile": f"localhost slots={count}\n"}
    with contextlib.ExitStack() as stack:
        shell = head.shell
        if access:
            written = _head_files(hosts, access, scripts)
            agent = f"sh {folder}/launch.sh"
            env |= {"OMPI_MCA_plm_rsh_agent": agent, "PRTE_MCA_plm_ssh_agent": agent}
            # Forward the agent for this step only, into the run's folder, which containers see.
            agent_socket = stack.enter_context(_agent(hosts, access))
            forward = f"{head.folder}/agent{scripts.number}:{agent_socket}"
            shell = hosts.ssh(head.node, "-S", "none", "-R", forward, "-oExitOnForwardFailure=yes")
        lines = [write_command(f"{folder}/{name}", text) for name, text in written.items()]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        before = "".join(f"{line}\n" for line in lines)
        script = scripts.full_script(head, LAUNCHER, f"exec {shlex.join(argv)}", before)
        yield [*shell, scripts.shell(head)], script


def _write_rank_scripts(hosts: Hosts, scripts: Scripts) -> None:
    """Write each host's rank.sh and setting.sh, by one script with a case for each host."""
    cases = []
    for host in hosts.all:
        setup = scripts.setup(host)
        rank = f"exec 2>&1; echo {_greeting(scripts.signature)}\n"
        if not hosts.is_local:
            # NODE_RANK comes from the MPI daemon, so it tells which host the rank is really on.
            rank += f'[ "$NODE_RANK" = {host.index} ] || {{ echo "{_MISPLACED}"; exit 1; }}\n'
        rank += f"{setup}trap : TERM\n{scripts.reporting_status(scripts.command(host))}exit $code\n"
        texts = {f"{host.folder}/setting.sh": setup, f"{host.folder}/rank.sh": rank}
        writes = " && ".join(write_command(path, text) for path, text in texts.items())
        cases.append(f"{host.index}) {writes} ;;")
    source = hosts.scratch / "mpi.sh"
    source.write_text("\n".join(["case $1 in", *cases, "esac\n"]), "utf-8", "surrogateescape")
    commands = {host.index: f"sh -s {host.index}" for host in hosts.all}
    try:
        _, problems = hosts.each("prepare MPI", commands, hosts.cluster.transfer_timeout, source)
    finally:
        source.unlink()
    if problems:
        raise Unavailable("\n".join(problems.values()))


def _head_files(hosts: Hosts, access: login.Login, scripts: Scripts) -> dict[str, str]:
    folder = scripts.folder(hosts.all[0])
    config, keys, cases = [], [], []
    for host in hosts.all:
        name, lines = _host_keys(hosts, access, host)
        keys += lines
        config += [f"Host {_alias(host)}", f"HostName {host.address}", f"HostKeyAlias {name}"]
        config += [f"Port {host.port}", f"User {host.user}"]
        enter = shlex.quote(scripts.shell(host))
        cases.append(f"{_alias(host)}) folder={shlex.quote(scripts.folder(host))} enter={enter} ;;")
    config += ["Host *", "BatchMode yes", "StrictHostKeyChecking yes", "ConnectTimeout 30"]
    config += [f"UserKnownHostsFile {folder}/known_hosts", "UpdateHostKeys no"]
    config.append(f"IdentityAgent {folder}/agent{scripts.number}")
    # mpirun calls this in ssh's place, so that its daemons start where the step runs.
    launcher = [
        "case $1 in",
        *cases,
        "esac",
        "host=$1; shift",
        """printf '. %s/setting.sh\\n%s\\n' "$folder" "$*" |""",
        f'ssh -F {folder}/ssh_config "$host" "$enter"',
    ]
    slots = [f"{_alias(host)} slots={scripts.step.processes_per_node}" for host in hosts.all]
    texts = {"ssh_config": config, "known_hosts": keys, "launch.sh": launcher, "hostfile": slots}
    return {name: "\n".join(lines) + "\n" for name, lines in texts.items()}


def _host_keys(hosts: Hosts, access: login.Login, host: Host) -> tuple[str, list[str]]:
    """Return the host's name in our known_hosts files, and its lines there."""
    assert hosts.ssh_config is not None
    shown = process.capture(["ssh", "-G", "-F", hosts.ssh_config, "--", host.name]).stdout
    options = dict(line.partition(" ")[::2] for line in shown.splitlines())
    name, port = options["hostname"], options["port"]
    name = options.get("hostkeyalias") or (name if port == "22" else f"[{name}]:{port}")
    paths = login.trusted_files(access, hosts.ssh_config.parent)
    paths += map(Path, options.get("globalknownhostsfile", "").split())
    found = (process.capture(["ssh-keygen", "-F", name, "-f", path]) for path in paths)
    return name, [line for output in found for line in output.stdout.splitlines()]


@contextlib.contextmanager
def _agent(hosts: Hosts, access: login.Login) -> Iterator[str]:
    """Yield the socket of an ssh-agent with only the cluster's key, or else the user's agent."""
    if access.key is None:
        yield os.environ["SSH_AUTH_SOCK"]
        return
    path, quiet = hosts.scratch / "agent", subprocess.DEVNULL
    path.unlink(missing_ok=True)
    with process.started(["ssh-agent", "-D", "-a", path], stdout=quiet, stderr=quiet):
        deadline = time.monotonic() + AGENT_SECONDS
        env = {**os.environ, "SSH_AUTH_SOCK": str(path), "SSH_ASKPASS_REQUIRE": "never"}
        # Exit code 2 means that the agent is not listening yet.
        while (added := process.capture(["ssh-add", access.key], env=env)).code:
            if added.code != 2 or time.monotonic() > deadline:
                raise Unavailable(
                    f"ssh-agent does not take {access.key}: {added.stderr.strip()}\n"
                    "For a key with a passphrase, add it to your own agent and leave `key` out."
                )
            time.sleep(0.05)
        yield str(path)
