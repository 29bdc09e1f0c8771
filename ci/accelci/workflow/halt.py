"""Pause a job so that `attach` can open a shell in it, over a socket private to this user."""

import contextlib
import dataclasses
import json
import math
import os
import select
import socket
import stat
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from accelci import config, log, redact
from accelci.errors import AccelciError, Interrupted, Unavailable

# Returns the working directory and the environment of the attached shell.
Shell = Callable[[], tuple[Path, Mapping[str, str]]]


def socket_folder(settings: config.Settings) -> Path:
    """Return a private folder outside TMPDIR, which differs between the job and whoever logs in."""
    folder = Path(settings.halt_dir or f"/tmp/accelci-{os.getuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077 or not stat.S_ISDIR(status.st_mode):
        raise Unavailable(
            f"{folder} is not a private folder of this user. Remove it, or set halt-dir."
        )
    return folder


def before_tests(
    settings: config.Settings, name: str, shell: Shell, latest: float = math.inf
) -> None:
    if config.halt_moment(settings.halt) == "before-tests":
        wait(settings, name, *shell(), latest)


@contextlib.contextmanager
def on_failure(
    settings: config.Settings, name: str, shell: Shell, latest: float = math.inf
) -> Iterator[None]:
    """Halt if the block fails. The job keeps its exit code, however the halt ends."""
    try:
        yield
    except AccelciError as error:
        try:
            if settings.halt == "on-failure":
                wait(settings, name, *shell(), latest)
        except Interrupted as stop:
            stop.exit_code = error.exit_code
            raise
        except (AccelciError, OSError) as problem:
            log.warning(f"Cannot halt: {problem}")
        raise


def wait(
    settings: config.Settings,
    name: str,
    cwd: Path,
    env: Mapping[str, str],
    latest: float = math.inf,
) -> None:
    """Wait for a shell to attach and leave. `latest` is a deadline in `time.monotonic()`."""
    longest = min(settings.halt_max_time, latest - time.monotonic())
    settings = dataclasses.replace(settings, halt_max_time=longest)
    public = (name for name in env if not redact.is_secret(name, settings.named_secrets))
    shared = {name: redact.urls(env[name]) for name in public}
    greeting = json.dumps({"name": name, "cwd": str(cwd), "env": shared}).encode() + b"\n"
    path = socket_folder(settings) / f"{os.getpid()}.sock"
    path.unlink(missing_ok=True)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(str(path))
        stack.callback(path.unlink, missing_ok=True)
        server.listen()
        log.info(
            f"{name} is halted for up to {min(settings.halt_connect_timeout, longest):g} s. "
            f"{settings.halt_hint or f'Log in to {socket.gethostname()} as the user of this job'}, "
            f"then run:\n  {sys.executable} -m accelci attach --socket {path}"
        )
        log.info(f"Resuming: {_serve(server, greeting, settings, stack)}.")


def _serve(
    server: socket.socket, greeting: bytes, settings: config.Settings, stack: contextlib.ExitStack
) -> str:
    """Accept shells until the halt ends, and return why it ended."""
    start = time.monotonic()
    clients: list[socket.socket] = []
    deadline = (start + settings.halt_connect_timeout, "nobody attached (halt-connect-timeout)")
    while True:
        end, reason = min(deadline, (start + settings.halt_max_time, "halt-max-time is over"))
        if end <= time.monotonic():
            return reason
        for ready in select.select([server, *clients], [], [], max(end - time.monotonic(), 0))[0]:
            try:
                if ready is server:
                    ready = stack.enter_context(server.accept()[0])
                    ready.settimeout(5)
                    clients.append(ready)
                    ready.sendall(greeting)
                    log.info("Attached.")
                elif not ready.recv(4096):  # Closed. Any data counts as activity.
                    raise ConnectionError
            except OSError:
                clients = [client for client in clients if client is not ready]
                if not clients:
                    return "the last shell was closed"
            idle = time.monotonic() + settings.halt_idle_timeout
            deadline = (idle, "the shell was idle (halt-idle-timeout)")
