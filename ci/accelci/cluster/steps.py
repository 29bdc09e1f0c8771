"""Run one step with live output and a deadline, and find the cause if it fails."""

import contextlib
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping

from accelci import log, process
from accelci.cluster import mpi, streams, transfer
from accelci.cluster.hosts import Hosts
from accelci.cluster.login import Login
from accelci.cluster.scripts import LAUNCHER, Scripts
from accelci.cluster.streams import Stream
from accelci.errors import Unavailable
from accelci.records.artifacts import Artifacts
from accelci.records.model import RankResult, StepResult

SETTLE_SECONDS = 0.5  # After a failure, wait for other ranks that fail at the same time.
DRAIN_SECONDS = 1
CANCEL_SECONDS = 2.5
_SHARED_SESSIONS = 8  # sshd allows ten sessions on a connection, and two are in use.
_ABORTED = 128 + signal.SIGABRT  # JAX aborts when it loses a peer.
_KILLED_OR_CRASHED = (128 + signal.SIGKILL, 128 + signal.SIGSEGV)


class _Watch:
    """Follows the output and the exit codes of a step's processes."""

    def __init__(
        self, scripts: Scripts, logs: Mapping[int, Callable[[str], str]], result: StepResult
    ) -> None:
        self.streams: dict[Stream, int | None] = {}  # Each stream has a rank, except mpirun's.
        # Pairs of rank and exit code, in order of arrival.
        self.failures: list[tuple[int | None, int | None]] = []
        self.tolerated: list[tuple[int | None, int | None]] = []
        self.is_stopping = False
        self._scripts, self._logs, self._result = scripts, logs, result
        self._ranks = scripts.ranks
        self._status = re.compile(rf"{scripts.signature}:(\d+|{LAUNCHER}):(\d+)")
        self._mpi_output = mpi.TaggedOutput(scripts.signature)
        self._ended: set[int | None] = set()

    @property
    def running(self) -> list[int | None]:
        ranks: list[int | None] = [r for r in range(len(self._ranks)) if r not in self._ended]
        return ranks or [rank for rank in self.streams.values() if rank not in self._ended]

    def until(self, deadline: float, stop_at_failure: bool = False) -> None:
        for stream, line in streams.lines(self.streams, deadline):
            if (rank := self.streams[stream]) is None:
                for source, text in self._mpi_output.lines(line):
                    self._line(source if (source or 0) < len(self._ranks) else None, text)
            elif line is not None:
                self._line(rank, line)
            if line is None:
                self._end(rank, None)
            is_done = not self.is_stopping and self._ended >= set(self.streams.values())
            if is_done or (stop_at_failure and self.failures):
                return

    def _line(self, rank: int | None, line: str) -> None:
        if status := self._status.search(line):
            self._end(None if status[1] == LAUNCHER else int(status[1]), int(status[2]))
            if not (line := line[: status.start()]):
                return
        if self.is_stopping and line == "Terminated":  # The shell reports our own signal.
            return
        host = self._ranks[rank or 0]
        is_shared = self._scripts.step.processes_per_node > 1 and rank is not None
        label, start = (f"{host.name} {rank}", f"[{rank}] ") if is_shared else (host.name, "")
        written = self._logs[host.index](f"{start}{line}\n")
        log.info(f"[{label}] {written[len(start) : -1]}")

    def _end(self, rank: int | None, code: int | None) -> None:
        if rank not in self._ended and not self.is_stopping:
            self._ended.add(rank)
            if rank is not None:
                self._result.ranks[rank].exit_code = code
            step = self._scripts.step
            # A tolerated code lets the other nodes finish. Ranks of one job would wait in vain.
            if code in step.warn_exit_codes and not step.is_one_job:
                self.tolerated.append((rank, code))
            elif code != 0:
                self.failures.append((rank, code))

    def first_failure(self) -> tuple[int | None, int | None]:
        """Pick the likeliest cause, since a killed rank's peers may report their failure first."""

        def order(failure: tuple[int | None, int | None]) -> int:
            rank, code = failure
            if rank is None:
                return 3
            if code == _ABORTED:
                return 2
            return 0 if code is None or code in _KILLED_OR_CRASHED else 1

        return min(self.failures, key=order) if self._scripts.step.is_one_job else self.failures[0]


def run(
    hosts: Hosts,
    access: Login | None,
    scripts: Scripts,
    seconds: float,
    artifacts: Artifacts,
    result: StepResult,
) -> int | None:
    """Fill in the result's ranks and its cause of failure, and return that cause's exit code."""
    result.ranks = [RankResult(rank, host.name) for rank, host in enumerate(scripts.ranks)]
    deadline = time.monotonic() + seconds
    with contextlib.ExitStack() as stack:
        logs = {
            host.index: stack.enter_context(
                artifacts.log(f"{transfer.folder_of(host)}/{scripts.step.slug}.log")
            )
            for host in scripts.participants
        }
        watch = _Watch(scripts, logs, result)
        try:
            watch.streams = _start(stack, hosts, access, scripts)
            watch.until(deadline, stop_at_failure=True)
            if watch.failures and watch.running:
                watch.until(time.monotonic() + SETTLE_SECONDS)
            watch.is_stopping = True
            lost = hosts.stop(scripts.participants, scripts.number, scripts.step.container)
        except KeyboardInterrupt:
            watch.is_stopping = True
            hosts.stop(scripts.participants, scripts.number, scripts.step.container, CANCEL_SECONDS)
            watch.until(time.monotonic() + 0.1)
            raise
        watch.until(time.monotonic() + DRAIN_SECONDS)
    if lost:  # Not the step's fault, so continue-on-error does not excuse it.
        result.cause = f"the connection to {', '.join(host.name for host in lost)} was lost"
        raise Unavailable(f"In the step {scripts.step.name}, {result.cause}.")
    if watch.failures:
        culprit, code = watch.first_failure()
        result.cause = f"{scripts.label(culprit)} {_ending(code)}"
        return code
    if watch.running:
        late = ", ".join(map(scripts.label, watch.running[:8]))
        result.cause = f"{late} had not ended after {round(seconds, 1):g} s"
    elif watch.tolerated:
        result.cause = ", ".join(f"{scripts.label(r)} {_ending(c)}" for r, c in watch.tolerated[:8])
        return watch.tolerated[0][1]
    return None


def _start(
    stack: contextlib.ExitStack, hosts: Hosts, access: Login | None, scripts: Scripts
) -> dict[Stream, int | None]:
    step = scripts.step
    if step.on == "mpi":
        argv, script = stack.enter_context(mpi.launch(hosts, access, scripts))
        return {stack.enter_context(_started(argv, script, guarded=True)): None}
    started: dict[Stream, int | None] = {}
    for rank, host in enumerate(scripts.ranks):
        script = scripts.full_script(host, rank, scripts.command(host))
        if hosts.is_local or step.container or step.is_one_job:
            shares = hosts.is_local or rank % step.processes_per_node < _SHARED_SESSIONS
            shell = host.shell if shares else hosts.ssh(host.node, "-S", "none")
            argv = [*shell, scripts.shell(host)]
            stream = stack.enter_context(_started(argv, script, hosts.is_local or not shares))
        else:
            stream = hosts.run_in_open_shell(host, script, scripts.marker(host), scripts.signature)
        started[stream] = rank
    return started


def _ending(code: int | None) -> str:
    if code is None:
        return "could not start or was killed; see its output"
    with contextlib.suppress(ValueError):
        return f"exited with {code} ({signal.Signals(code - 128).name})"
    if code == 127:
        return "exited with 127 (command not found)"
    return f"exited with {code}"


@contextlib.contextmanager
def _started(argv: list[str], script: str, guarded: bool) -> Iterator[Stream]:
    """Start a command with `script` as its input.

    A client of the shared connection needs no guard, since it ends with the keeper.
    """
    with tempfile.TemporaryFile() as source:
        source.write(script.encode(errors="surrogateescape"))
        source.seek(0)
        with process.started(
            argv, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, guarded=guarded
        ) as child:
            source.close()
            yield Stream(child)
