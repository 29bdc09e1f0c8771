"""Keep a connection open to each node, with a keeper that cleans up there when the run ends."""

import contextlib
import os
import re
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci import log, process
from accelci.cluster import lease, streams
from accelci.cluster.nodes import Node
from accelci.cluster.streams import Stream
from accelci.config.cluster import Cluster
from accelci.errors import Unavailable

STOP_SECONDS, CONTAINER_SECONDS = 20, 8
CLOSE_SECONDS = 4  # A keeper that needs longer finishes its clean-up by itself.
_MAX_ERROR_LINES = 10
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "RemoteCommand=none", "LogLevel=ERROR")
_HINTS = {
    "HOST IDENTIFICATION HAS CHANGED": "If you know why its key changed, update known_hosts.",
    "Host key verification failed": "Add its key to the file that known-hosts names.",
    "Permission denied": "Check `user` and `key`.",
}


class Busy(Unavailable):
    """Another run holds the host's lock."""


@dataclass(frozen=True)
class Host:
    node: Node
    index: int
    shell: tuple[str, ...]  # Append a command line to run it on the host.
    keeper: Stream
    token: str
    folder: str
    # Address, port and user are as the host itself sees them, which is how its peers reach it.
    address: str
    port: str
    user: str

    @property
    def name(self) -> str:
        return self.node.name


class Hosts:
    """A run's connections to its hosts. `ssh_config` is None if the nodes are local processes."""

    def __init__(self, cluster: Cluster, run: str, ssh_config: Path | None, scratch: Path) -> None:
        self.cluster = cluster
        self.ssh_config = ssh_config
        self.scratch = scratch
        self.all: list[Host] = []
        self._run = run
        self._keepers: list[Stream] = []
        self._open_shells: dict[int, subprocess.Popen[bytes]] = {}
        self._writing = threading.Lock()
        self._stack = contextlib.ExitStack()
        if ssh_config:  # For ProxyJump, ssh hands this path to a shell without quotes.
            (scratch / "config").symlink_to(ssh_config.absolute())

    @property
    def is_local(self) -> bool:
        return self.ssh_config is None

    def ssh(self, node: Node, *options: str) -> tuple[str, ...]:
        alive = f"ServerAliveInterval={max(int(self.cluster.heartbeat_timeout) // 3, 1)}"
        settings = (f"-o{option}" for option in (*_SSH_OPTIONS, alive, "ControlPersist=no"))
        return (
            "ssh",
            "-F",
            str(self.scratch / "config"),
            "-T",
            *options,
            *settings,
            "--",
            node.name,
        )

    def _shells(self, node: Node, index: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the command that opens the connection, and the command that shares it."""
        if self.is_local:
            return ("/bin/sh", "-c"), ("/bin/sh", "-c")
        control = str(self.scratch / str(index))
        # If the master connection is gone, ProxyCommand=false keeps ssh from opening a new one.
        sharing = ("ssh", "-F", "none", "-T", "-S", control, "-oProxyCommand=false", node.name)
        return self.ssh(node, "-M", "-S", control), sharing

    def _keeper_command(self, token: str, evicts: str) -> str:
        cluster, here = self.cluster, Path(__file__).parent
        base = tempfile.gettempdir() if self.is_local else (cluster.remote_dir or "")
        containers = {step.container for step in cluster.steps if step.container and step.enabled}
        values = {
            "sweeper": (here / "sweep.sh").read_text(),
            "run": token,
            "owner": lease.owner(),
            "evicts": evicts,
            "base": base.removeprefix("~/"),  # The keeper resolves it from the home folder.
            "shared": "" if self.is_local else "yes",
            "containers": " ".join(containers),
            "check_seconds": f"{cluster.heartbeat_timeout / 2:g}",
        }
        lines = [f"{name}={shlex.quote(value)}" for name, value in values.items()]
        engine = shlex.join(cluster.container_exec)
        lines.append(f'in_container() {{ timeout -s KILL {CONTAINER_SECONDS} {engine} "$@"; }}')
        script = "\n".join([*lines, (here / "keeper.sh").read_text()])
        return f"exec sh -c {shlex.quote(script)}"

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        over, close_seconds = threading.Event(), float(CLOSE_SECONDS)

        def beat() -> None:
            while not over.wait(self.cluster.heartbeat_timeout / 10):
                self._send(self._keepers, "")

        with self._stack:
            threading.Thread(target=beat, daemon=True).start()
            try:
                yield
            except KeyboardInterrupt:
                close_seconds = 0.3  # On a cancel, giving the machines back is more urgent.
                raise
            finally:
                over.set()
                with self._writing:
                    for child in (*self._open_shells.values(), *(k.child for k in self._keepers)):
                        assert child.stdin is not None
                        with contextlib.suppress(OSError):
                            child.stdin.close()
                for _ in streams.lines(self._keepers, time.monotonic() + close_seconds):
                    pass

    def _send(self, keepers: Sequence[Stream], line: str) -> None:
        with self._writing:
            for keeper in list(keepers):
                assert keeper.child.stdin is not None
                with contextlib.suppress(OSError, ValueError):  # The keeper or its pipe is gone.
                    os.write(keeper.child.stdin.fileno(), f"{line}\n".encode())

    def connect(self, nodes: Sequence[Node], evicts: str = "") -> None:
        """Connect to every node, first ending any run of the owner `evicts` (`*` for any owner)."""
        deadline = time.monotonic() + self.cluster.connect_timeout
        waiting, told = dict(enumerate(nodes)), False
        while True:
            said = self._try_to_connect(waiting, evicts, deadline)
            if not waiting:
                self.all.sort(key=lambda host: host.index)
                return
            problems = "\n".join(f"  {waiting[index].name}: {text}" for index, text in said.items())
            if time.monotonic() + 1 >= deadline:
                limit = f"connect-timeout = {self.cluster.connect_timeout:g} s"
                raise Unavailable(f"No connection within {limit}:\n{problems}")
            if not told:
                log.info(f"Waiting for:\n{problems}")
            told = True
            time.sleep(1)

    def _try_to_connect(
        self, waiting: dict[int, Node], evicts: str, deadline: float
    ) -> dict[int, str]:
        """Move nodes from `waiting` to `all`, and return ssh's last output for the rest."""
        attempts: dict[Stream, int] = {}
        for index, node in waiting.items():
            command = self._keeper_command(f"{self._run}.{index}", evicts)
            argv, pipe = [*self._shells(node, index)[0], command], subprocess.PIPE
            # No guard: a keeper exits when its input closes, and must live to clean up.
            child = process.started(
                argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, guarded=False
            )
            self._keepers.append(keeper := Stream(self._stack.enter_context(child)))
            attempts[keeper] = index
        said: dict[int, list[str]] = {index: [] for index in waiting}
        busy = []
        for keeper, line in streams.lines(attempts, deadline):
            index = attempts[keeper]
            if index not in waiting:
                continue
            node, token = waiting[index], f"{self._run}.{index}"
            if line is None:
                self._keepers.remove(keeper)
                _raise_if_final(node, keeper, "\n".join(said[index]))
            elif match := re.search(rf"{token} ready (\S+) (\S+) (\S+) (.+)", line):
                address, port, user, folder = match.groups()
                address = node.address if self.is_local or address == "-" else address
                shell = self._shells(node, index)[1]
                self.all.append(
                    Host(node, index, shell, keeper, token, folder, address, port, user)
                )
                del waiting[index], said[index]
            elif match := re.search(rf"{token} busy (\S*) ?(\S*)", line):
                if match[2].startswith(f"{self._run}."):
                    raise Unavailable(
                        f"{node.name} is listed twice, or shares its remote-dir with another "
                        "host. Set remote-dir to a folder on each host's own disk."
                    )
                if evicts in ("*", match[1]):
                    raise Unavailable(f"The run of {match[1]} on {node.name} does not end.")
                busy.append(f"{node.name} is in use by {match[1]}.")
                del waiting[index], said[index]
            else:
                said[index].append(line)
            if all(stream.is_over or i not in waiting for stream, i in attempts.items()):
                if not any(stream.pending for stream in attempts):
                    break
        if busy:
            raise Busy(f"{busy[0]} Wait for that run, or end it: `accelci nodes.down --force`.")
        return {index: " ".join(lines[-2:]) or "no answer" for index, lines in said.items()}

    def run_in_open_shell(self, host: Host, script: str, marker: str, signature: str) -> Stream:
        """Run a script in an open shell, since a new ssh client costs more than a short step."""
        if host.index not in self._open_shells:
            # The keeper finds the shell by this variable.
            command = f"exec env NODE_STEP={host.token}.shell sh 2>/dev/null"
            argv, pipe = [*host.shell, command], subprocess.PIPE
            started = process.started(argv, stdin=pipe, stdout=pipe, stderr=pipe, guarded=False)
            self._open_shells[host.index] = self._stack.enter_context(started)
        shell = self._open_shells[host.index]
        # With a pipe of its own, a step cannot leave the shell's output non-blocking or in use.
        # `cat` ignores TERM, to pass on what a step prints while it is stopped.
        relay = f"{{ trap '' TERM; export {marker}; exec setsid cat; }}"
        text = f"{marker} setsid sh <<'{signature}' | {relay}\nexec 2>&1\n{script}{signature}\n"
        assert shell.stdin is not None
        with contextlib.suppress(OSError):  # The stream then ends without a status.
            shell.stdin.write(f"{text}echo {signature}-over\n".encode(errors="surrogateescape"))
            shell.stdin.flush()
        return Stream(shell, f"{signature}-over\n".encode())

    def stop(
        self, hosts: Sequence[Host], step: int, container: str | None, seconds: float = STOP_SECONDS
    ) -> list[Host]:
        """End a step's remaining processes, and return the hosts that did not confirm it."""
        waiting = {host.keeper: host for host in hosts}
        self._send(list(waiting), f"{step} {container or ''}")
        for keeper, line in streams.lines(waiting, time.monotonic() + seconds):
            if keeper in waiting and line == f"{waiting[keeper].token} stopped {step}":
                del waiting[keeper]
            if all(other.is_over for other in waiting):
                break
        return list(waiting.values())

    def each(
        self,
        goal: str,
        commands: Mapping[int, str],
        seconds: float,
        source: Path | None = None,
    ) -> tuple[dict[int, Path], dict[int, str]]:
        """Run command lines in parallel. Return the output files and the errors, by host index."""
        deadline, outputs, problems = time.monotonic() + seconds, {}, {}
        with contextlib.ExitStack() as stack:
            children = {}
            for index, command in commands.items():
                out, err = (self.scratch / f"{index}.{kind}" for kind in ("out", "err"))
                with (
                    (source or Path(os.devnull)).open("rb") as stdin,
                    out.open("wb") as stdout,
                    err.open("wb") as stderr,
                ):
                    argv = [*self.all[index].shell, command]
                    child = process.started(
                        argv, stdin=stdin, stdout=stdout, stderr=stderr, guarded=self.is_local
                    )
                    children[index] = stack.enter_context(child), out, err
            for index, (running, out, err) in children.items():
                try:
                    code = running.wait(max(deadline - time.monotonic(), 0))
                    said = err.read_text(errors="replace").strip().splitlines()
                    why = "\n".join(said[-_MAX_ERROR_LINES:]) or "the connection ended"
                except subprocess.TimeoutExpired:
                    code, why = 1, f"not done within {seconds:g} s"
                if code:
                    problems[index] = f"Cannot {goal} on {self.all[index].name}: {why}"
                outputs[index] = out
        return outputs, problems


def _raise_if_final(node: Node, keeper: Stream, said: str) -> None:
    """Raise unless trying again may help, as it does while a machine is still booting."""
    hint = next((hint for sign, hint in _HINTS.items() if sign in said), "")
    try:
        is_from_ssh = keeper.child.wait(5) == 255
    except subprocess.TimeoutExpired:
        is_from_ssh = True
    for pipe in (keeper.child.stdin, keeper.pipe):
        assert pipe is not None
        pipe.close()
    if not is_from_ssh:
        raise Unavailable(f"Cannot prepare {node.name}: {said}")
    if hint or "Bad configuration" in said or "bad configuration" in said:
        raise Unavailable(f"Cannot log in to {node.name}: {said.splitlines()[-1]} {hint}")


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """Yield a temporary folder whose path fits a socket's limit of about 100 bytes."""
    short = None if len(tempfile.gettempdir()) < 50 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="accelci-", dir=short) as folder:
        yield Path(folder)
