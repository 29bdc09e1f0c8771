"""A script that runs a command, and then ends every process that the command has left behind.

As a Linux subreaper it adopts every orphan below it, so none can escape into a session of its own.
Arguments: accelci's process id, the seconds of grace after SIGINT (0 for no limit), the command.
"""

import contextlib
import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _children() -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _end_descendants() -> None:
    """Kill our children in rounds, since we adopt the children of each process that we kill."""
    unkillable: set[int] = set()
    while children := set(_children()) - unkillable:
        for child in children:
            try:
                os.kill(child, signal.SIGKILL)
            except PermissionError:  # The child runs under sudo.
                unkillable.add(child)
        for child in children - unkillable:
            os.waitpid(child, 0)


def main(parent: int, grace: float, argv: list[str]) -> int:
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    defaults = (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ)
    command = os.posix_spawnp(argv[0], argv, os.environ, setsigdef=defaults)

    def kill_command(*_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(command, signal.SIGKILL)

    # The command gets SIGINT too, since the whole group does.
    signal.signal(signal.SIGINT, lambda *_: signal.setitimer(signal.ITIMER_REAL, grace))
    signal.signal(signal.SIGALRM, kill_command)
    signal.signal(signal.SIGTERM, kill_command)
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    if os.getppid() != parent:  # accelci has died already.
        kill_command()
    while (ended := os.wait())[0] != command:
        pass
    _end_descendants()
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    if (code := main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])) < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)
