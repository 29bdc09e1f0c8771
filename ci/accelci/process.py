"""Start and supervise every child process, so that none outlives accelci, however it ends."""

import contextlib
import io
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from accelci import log, redact, signals
from accelci.errors import CheckFailed, Unavailable

# GitHub allows 7.5 s after SIGINT, and the record still has to be written.
GRACE_SECONDS = 3.0
HELPER_SECONDS = 900  # The time limit for commands that should be quick, such as git.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.05

# No handler sees SIGKILL, but the kernel closes our end of this shell's pipe.
_GUARD = 'read group && { read released || kill -s KILL -- "-$group"; }'

Argv = Sequence[str | Path]


@dataclass(frozen=True)
class Output:
    code: int
    stdout: str
    stderr: str


class _InterruptiblePopen(subprocess.Popen[bytes]):
    """A Popen that can still be waited for after a signal.

    An exception within Popen's `poll` or timed `wait` can leave its lock held, and the next `wait`
    then never returns.
    """

    def poll(self) -> int | None:
        with signals.uninterrupted():
            return super().poll()

    def wait(self, timeout: float | None = None) -> int:
        if timeout is None:
            return super().wait()
        deadline, pause = time.monotonic() + timeout, _FIRST_PAUSE_SECONDS
        while (code := self.poll()) is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return code


def open_standard_streams() -> None:
    """Open /dev/null on each of stdin, stdout and stderr that is closed."""
    # A closed stream's number would go to the next file that we or a child opened.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _signal_group(child: subprocess.Popen[bytes], number: int) -> None:
    # macOS answers EPERM for a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


@contextlib.contextmanager
def _guard() -> Iterator[IO[bytes]]:
    """Yield a pipe for a process group's id. If accelci dies in the block, the group is killed."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    ) as guard:
        assert guard.stdin is not None
        yield guard.stdin


@contextlib.contextmanager
def _blocking_afterwards(descriptors: Sequence[int]) -> Iterator[None]:
    """Make the descriptors blocking when the block ends."""
    # A command may make a pipe non-blocking, and the next command's writes to it would then fail.
    try:
        yield
    finally:
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                os.set_blocking(descriptor, True)


@contextlib.contextmanager
def started(
    argv: Argv,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: IO[bytes] | int | None = subprocess.DEVNULL,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
    guarded: bool = True,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command in its own process group, and end that group when the block ends.

    Only a command that ends by itself when accelci dies may go without the guard.
    """
    shared = [number for number, own in enumerate((stdin, stdout, stderr)) if own is None]
    with (
        _guard() if guarded else contextlib.nullcontext(io.BytesIO()) as guard,
        _blocking_afterwards(shared),
        contextlib.ExitStack() as stack,
    ):
        with signals.uninterrupted():  # A signal here would leave a command that nothing ends.
            try:
                child = _InterruptiblePopen(
                    argv, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr,
                    start_new_session=True,
                )  # fmt: skip
            except OSError as error:
                raise Unavailable(f"Cannot start {error.filename}: {error.strerror}.") from None
            stack.enter_context(child)
            # For a signal that comes just before or just after the `try` below.
            stack.callback(_signal_group, child, signal.SIGKILL)
            guard.write(b"%d\n" % child.pid)
        try:
            yield child
        finally:
            end_together([child])
            with contextlib.suppress(BrokenPipeError):
                guard.write(b"\n")


def end_together(children: Sequence[subprocess.Popen[bytes]]) -> None:
    """Interrupt each child's process group, and kill them all after one shared grace period."""
    deadline = time.monotonic() + GRACE_SECONDS
    try:
        for child in children:
            if child.poll() is None:
                # SIGINT is the signal on which pytest still writes its reports.
                _signal_group(child, signal.SIGINT)
        for child in children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(max(deadline - time.monotonic(), 0))
    finally:
        for child in children:
            _signal_group(child, signal.SIGKILL)
            child.wait()


def wait(child: subprocess.Popen[bytes], interactive: bool = False) -> int:
    """Return a command's exit code. An interactive one gets the terminal's Ctrl-C."""
    if not (interactive and os.isatty(0)):
        return child.wait()
    previous = signal.signal(signal.SIGINT, lambda number, _: _signal_group(child, number))
    try:
        return child.wait()
    finally:
        signal.signal(signal.SIGINT, previous)


def _wait_at_most(child: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Return the exit code, or kill the child and return None after `seconds`. 0 is no limit."""
    is_late = threading.Event()

    def end() -> None:
        is_late.set()
        _signal_group(child, signal.SIGKILL)

    # Waiting with a timeout would poll, and so add up to 50 ms to every command.
    timer = threading.Timer(min(seconds or math.inf, threading.TIMEOUT_MAX), end)
    timer.daemon = True
    timer.start()
    try:
        code = child.wait()
    finally:
        timer.cancel()
    return None if is_late.is_set() else code


def path_with(folder: Path, env: Mapping[str, str]) -> str:
    return f"{folder}{os.pathsep}{env.get('PATH', os.defpath)}"


def ask_python(argv: Argv, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> Any:
    """Return the JSON on the last line that a Python prints."""
    output = capture(argv, env=env, cwd=cwd)
    with contextlib.suppress(ValueError):
        if not output.code:
            return json.loads(output.stdout.strip().rpartition("\n")[2])
    raise Unavailable(f"{argv[0]} is not a working Python 3.10 or newer.\n{output.stderr}".strip())


def run_each(
    commands: Iterable[Sequence[str]], cwd: Path, env: Mapping[str, str], seconds: float
) -> None:
    """Run the user's commands, each as a step of the log, up to the first that fails."""
    for command in commands:
        shown = redact.command(command)
        with log.step(shown), started(command, env=env, cwd=cwd) as child:
            if (code := _wait_at_most(child, seconds)) is None:
                raise CheckFailed(f"`{shown}` was ended after command-timeout = {seconds:g} s.")
            if code:
                raise CheckFailed(f"`{shown}` exited with {code}.")


def capture(
    argv: Argv,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    text_in: str = "",
    seconds: float = HELPER_SECONDS,
) -> Output:
    # We use files, since a grandchild that kept a pipe open would hold us up.
    with contextlib.ExitStack() as stack:
        source, out, err = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        source.write(text_in.encode())
        source.seek(0)
        with started(argv, env=env, cwd=cwd, stdin=source, stdout=out, stderr=err) as child:
            if (code := _wait_at_most(child, seconds)) is None:
                raise Unavailable(f"{argv[0]} hung, and was ended after {seconds:g} s.")
        out.seek(0)
        err.seek(0)
        return Output(code, os.fsdecode(out.read()), err.read().decode(errors="replace"))


@contextlib.contextmanager
def output_on_stderr() -> Iterator[None]:
    """Redirect stdout to stderr, for child processes too, to keep stdout free for a result."""
    sys.stdout.flush()
    own = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(own, 1)
        os.close(own)
