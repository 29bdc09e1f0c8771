"""This module ends a worker that is past its deadline. It runs in xdist's controller."""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from typing import Any

from accelci_pytest.protocol import PluginPlan
from accelci_pytest.suite import deadline, leftovers
from accelci_pytest.suite.deadline import Activity

_INTERVAL = 0.2
_STACK_SECONDS = 0.3  # A worker gets this long to write its stack.


class Watchdog:
    """Nothing that a test does to its own process can switch this off."""

    def __init__(self, plan: PluginPlan) -> None:
        self._plan = plan
        self.overdue: set[str] = set()  # These workers were ended at their deadline.

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        nodes = self._plan.chip_nodes[gateway.spec.accelci_lane] if self._plan.chip_nodes else ()
        arguments = (gateway.id, gateway._io.popen, nodes)
        threading.Thread(target=self._watch, args=arguments, daemon=True).start()

    def _watch(self, worker: str, process: subprocess.Popen[bytes], nodes: Sequence[str]) -> None:
        assert process.stdout is not None
        pipe, started = os.fstat(process.stdout.fileno()).st_ino, time.monotonic()
        while process.poll() is None:
            if self._is_overdue(worker, started):
                self.overdue.add(worker)
                process.send_signal(deadline.STACK_SIGNAL)
                time.sleep(_STACK_SECONDS)
                process.kill()
            time.sleep(_INTERVAL)
        leftovers.kill_forks(pipe)
        if process.returncode and nodes:
            leftovers.kill_holders(nodes)

    def _is_overdue(self, worker: str, started: float) -> bool:
        activity, since = deadline.activity_of(self._plan, worker) or (Activity.STARTING, started)
        if not (seconds := self._plan.test_timeout) or activity is Activity.WAITING:
            return False
        if activity is Activity.STARTING:
            seconds = max(seconds, deadline.MIN_COLLECTION_SECONDS)
        return time.monotonic() > since + seconds
