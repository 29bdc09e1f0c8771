"""Enforce the deadline of a pytest's main process, which itself enforces those of its workers."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Iterator

from accelci_pytest.protocol import activity
from accelci_pytest.protocol.activity import Activity

_INTERVAL = 0.5
_WATCHDOG_SECONDS = 5  # The controller gets this long to deal with a worker that is overdue.


class Overseer:
    """End a pytest once every one of its processes is past the deadline of its activity."""

    def __init__(self, child: subprocess.Popen[bytes], folder: str, test_timeout: float) -> None:
        self._child, self._folder, self._test_timeout = child, folder, test_timeout
        self._start = activity.Stamp(Activity.STARTING, child.pid, activity.now())
        self._is_overdue = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        is_over = threading.Event()
        threading.Thread(target=self._watch, args=(is_over,), daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    def _watch(self, is_over: threading.Event) -> None:
        while not is_over.wait(_INTERVAL):
            stamps = {activity.MAIN: self._start} | dict(activity.stamps(self._folder))
            deadline = max(self._deadline(name, stamp) for name, stamp in stamps.items())
            if activity.now() > deadline and self._child.poll() is None:
                self._end(stamps[activity.MAIN])
                return

    def _deadline(self, process: str, stamp: activity.Stamp) -> float:
        grace = 0 if process == activity.MAIN else _WATCHDOG_SECONDS
        return stamp.deadline(self._test_timeout) + grace

    def _end(self, main: activity.Stamp) -> None:
        self._is_overdue = True
        if main is not self._start:
            with contextlib.suppress(ProcessLookupError):
                os.kill(main.pid, activity.STACK_SIGNAL)
            time.sleep(activity.STACK_SECONDS)
        self._child.terminate()  # The reaper then kills pytest and all that it has started.
        time.sleep(_WATCHDOG_SECONDS)
        self._child.kill()

    @property
    def hang(self) -> str | None:
        """Return the stack of a pytest that had to be ended."""
        return activity.stack_of(self._folder, activity.MAIN) if self._is_overdue else None
