"""Open a shell in a halted job's folder and environment, until the halt ends."""

import contextlib
import fcntl
import json
import os
import select
import shutil
import socket
import struct
import subprocess
import termios
import tty
from pathlib import Path

from accelci import config, log, process
from accelci.errors import Unavailable, UsageError
from accelci.workflow import halt

# A terminal that a session leader opens becomes its controlling terminal, as job control needs.
_ON_TERMINAL = 'exec "$0" <>"$1" >&0 2>&0'


def attach(settings: config.Settings, given: str | None) -> None:
    path = Path(given) if given else _only_socket(halt.socket_folder(settings))
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            if path.stat().st_uid != os.getuid():
                raise UsageError(f"{path} is another user's. Log in as the job's user.")
            connection.connect(str(path))
            with connection.makefile("rb") as lines:
                job = json.loads(lines.readline())
        except (OSError, ValueError):
            raise Unavailable(f"No job is halted at {path}. It may have resumed.") from None
        env = {**job["env"], "TERM": os.environ.get("TERM", "dumb")}
        shell = shutil.which("bash") or "/bin/sh"
        log.info(f"Attached to {job['name']} in {job['cwd']}. Leaving the shell resumes the job.")
        if os.isatty(0):
            _on_terminal(shell, Path(job["cwd"]), env, connection)
        else:
            with process.started([shell], env=env, cwd=Path(job["cwd"]), stdin=None) as child:
                while child.poll() is None and not select.select([connection], [], [], 0.1)[0]:
                    pass


def _only_socket(folder: Path) -> Path:
    live = [path for path in sorted(folder.glob("*.sock")) if _is_running(path.stem)]
    if not live:
        raise Unavailable("No job of this user is halted on this machine.")
    if len(live) > 1:
        raise UsageError(f"Several jobs are halted. Give --socket: {', '.join(map(str, live))}.")
    return live[0]


def _is_running(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except (OSError, ValueError):
        return False
    return True


def _on_terminal(shell: str, cwd: Path, env: dict[str, str], connection: socket.socket) -> None:
    """Run the shell on a new pseudo-terminal, so that we see its activity and can hang up."""
    ours, theirs = os.openpty()
    argv = ["/bin/sh", "-c", _ON_TERMINAL, shell, os.ttyname(theirs)]
    with contextlib.ExitStack() as stack:
        stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
        child = stack.enter_context(process.started(argv, env=env, cwd=cwd))
        stack.callback(os.close, ours)  # Sends SIGHUP, which the shell passes on to its jobs.
        stack.callback(os.close, theirs)
        tty.setraw(0, termios.TCSANOW)
        with contextlib.suppress(OSError):
            _relay(ours, child, connection)


def _relay(terminal: int, child: subprocess.Popen[bytes], connection: socket.socket) -> None:
    while True:
        columns, rows = os.get_terminal_size(0)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        ready = select.select([0, terminal, connection.fileno()], [], [], 0.1)[0]
        if connection.fileno() in ready or (not ready and child.poll() is not None):
            return
        for source in ready:
            if not (data := os.read(source, 1024)):
                return
            os.write(terminal if source == 0 else 1, data)
            connection.sendall(b".")  # Resets the halted job's idle timeout.
