"""What each process of a pytest is doing, and by when it must have done it.

Each process writes that to a file, since one that hangs sends no messages.
"""

import contextlib
import enum
import math
import os
import signal
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MAIN = "main"  # The name of xdist's controller, or of a pytest without workers.
STACK_SIGNAL = signal.SIGVTALRM  # Neither pytest-timeout nor most profilers use it.
STACK_SECONDS = 0.3  # A process gets this long to write its stack.
_LAYOUT = struct.Struct("iid")
_RUNNER_FRAMES = ("/_pytest/", "/pluggy/", "/execnet/", "/xdist/", '"<string>"', "Extension mod")


class Activity(enum.IntEnum):
    STARTING = 0
    TESTING = 1
    ENDING_SHARED_FIXTURE = 2  # Counts toward the test's deadline.
    WAITING = 3  # For another process of the same pytest.
    FINISHING = 4
    EXITING = 5  # pytest is over, and Python waits for threads and runs exit handlers.


# Importing a large suite, or writing its reports, takes longer than a short test-timeout.
_MIN_SECONDS = {
    Activity.STARTING: 900,
    Activity.WAITING: 15,
    Activity.FINISHING: 15,
    Activity.EXITING: 5,
}


class Stamp(NamedTuple):
    activity: Activity
    pid: int
    since: float

    def deadline(self, test_timeout: float) -> float:
        return self.since + max(test_timeout or math.inf, _MIN_SECONDS.get(self.activity, 0))


class StampWriter:
    def __init__(self, folder: str, process: str) -> None:
        self._file = os.open(_stamp_file(folder, process), os.O_WRONLY | os.O_CREAT, 0o600)

    def write(self, activity: Activity, since: float | None = None) -> None:
        os.pwrite(self._file, _LAYOUT.pack(activity, os.getpid(), since or now()), 0)

    def close(self) -> None:
        os.close(self._file)


def now() -> float:
    """Read the clock that all processes share. A test may have frozen `time.monotonic`."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def _stamp_file(folder: str, process: str) -> Path:
    return Path(folder, f"activity-{process}")


def stamp_of(folder: str, process: str) -> Stamp | None:
    with contextlib.suppress(OSError, struct.error):
        activity, pid, since = _LAYOUT.unpack(_stamp_file(folder, process).read_bytes())
        return Stamp(Activity(activity), pid, since)
    return None


def stamps(folder: str) -> Iterator[tuple[str, Stamp]]:
    for path in Path(folder).glob("activity-*"):
        process = path.name.removeprefix("activity-")
        if stamp := stamp_of(folder, process):
            yield process, stamp


def stack_file(folder: str, process: str) -> Path:
    return Path(folder, f"stack-{process}.txt")


def stack_of(folder: str, process: str) -> str:
    """Return where a process crashed or hung, without the frames of pytest and xdist."""
    path = stack_file(folder, process)
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    return "\n".join(line for line in lines if not any(part in line for part in _RUNNER_FRAMES))
