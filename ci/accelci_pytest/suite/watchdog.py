"""End a worker that is past its deadline. The watchdog runs in xdist's controller."""

import contextlib
import math
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from typing import Any

from accelci_pytest.protocol import PluginPlan, activity
from accelci_pytest.protocol.activity import Activity
from accelci_pytest.suite import leftovers

_INTERVAL = 0.2
# A thread that a test has left running must not keep a chip for a whole test-timeout.
_MAX_EXIT_SECONDS = 60


class Watchdog:
    """Watch each worker from outside, so that no test can switch its deadline off."""

    def __init__(self, plan: PluginPlan) -> None:
        self._plan = plan
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.overdue: set[str] = set()  # The workers that were ended at their deadline.
        self._exit_allowed_at: dict[str, float] = {}

    def hold(self, worker: str) -> None:
        """Suspend a finished worker's deadline, since xdist keeps it alive until all are done."""
        self._exit_allowed_at[worker] = math.inf

    def release_all(self) -> None:
        self._exit_allowed_at = dict.fromkeys(self._exit_allowed_at, activity.now())

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        if not gateway.spec.popen:  # It is on another machine.
            return
        with contextlib.closing(activity.StampWriter(self._plan.folder, gateway.id)) as stamps:
            stamps.write(Activity.STARTING)
        nodes = self._plan.chip_nodes[gateway.spec.accelci_lane] if self._plan.chip_nodes else ()
        self.processes[gateway.id] = gateway._io.popen
        threading.Thread(target=self._watch, args=(gateway.id, nodes), daemon=True).start()

    def _watch(self, worker: str, nodes: Sequence[str]) -> None:
        process = self.processes[worker]
        assert process.stdout is not None
        pipe = os.fstat(process.stdout.fileno()).st_ino
        while process.poll() is None:
            if self._is_overdue(worker):
                self.overdue.add(worker)
                process.send_signal(activity.STACK_SIGNAL)
                time.sleep(activity.STACK_SECONDS)
                process.kill()
            time.sleep(_INTERVAL)
        leftovers.kill_forks(pipe)
        if process.returncode and nodes:
            leftovers.kill_holders(nodes)

    def activity_of(self, worker: str) -> Activity | None:
        stamp = activity.stamp_of(self._plan.folder, worker)
        return stamp.activity if stamp else None

    def _is_overdue(self, worker: str) -> bool:
        stamp = activity.stamp_of(self._plan.folder, worker)
        # A worker may wait for long. If all do, accelci ends the whole pytest.
        if stamp is None or stamp.activity is Activity.WAITING:
            return False
        latest = math.inf
        if stamp.activity is Activity.EXITING:
            stamp = stamp._replace(since=max(stamp.since, self._exit_allowed_at.get(worker, 0)))
            latest = stamp.since + _MAX_EXIT_SECONDS
        return activity.now() > min(stamp.deadline(self._plan.test_timeout), latest)
