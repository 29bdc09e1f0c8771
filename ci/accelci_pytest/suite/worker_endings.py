"""Account for how each xdist worker ends. Only a crash within a test is that test's failure."""

import time
from collections.abc import Generator
from typing import Any

import pytest

from accelci_pytest.protocol import PluginPlan, SharedTeardownFailed, SuiteProblem, activity
from accelci_pytest.protocol.activity import Activity
from accelci_pytest.suite.watchdog import Watchdog

_POLL_SECONDS = 0.005


class WorkerEndings:
    def __init__(self, plan: PluginPlan, config: pytest.Config, watchdog: Watchdog) -> None:
        self._plan, self._config, self._watchdog = plan, config, watchdog
        self._ready: set[str] = set()
        self._finished: list[str] = []  # The workers whose session has ended normally.

    @property
    def _session(self) -> Any:
        return self._config.pluginmanager.getplugin("dsession")

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["accelci_gateway"] = node.gateway.id

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        self._ready.add(node.gateway.id)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        worker, session = node.gateway.id, self._session
        doing = self._watchdog.activity_of(worker)
        if worker not in self._ready and (error or not session.shuttingdown):
            # Its replacement would end the same way, and the others would wait for it.
            session._max_worker_restart = 0
            session.shouldstop = f"worker {worker} ended before its first test"
            self._report_problem(worker, "ended before its first test")
        elif not error:
            self._finished.append(worker)
            self._watchdog.hold(worker)
        elif error != "keyboard-interrupt" and doing in (Activity.FINISHING, Activity.EXITING):
            session._max_worker_restart = 0  # No test is left for a replacement.
            self._report_problem(worker, f"{self._how_it_died(worker)} after its last test")
        else:
            if doing is Activity.WAITING:  # xdist will blame the test that was to come next.
                self._report_problem(worker, "crashed between two tests")
            if hasattr(session.sched, "assigned_work"):
                self._retire_crashed_test(node, session)

    def _how_it_died(self, worker: str) -> str:
        return "hung" if worker in self._watchdog.overdue else "crashed"

    def _report_problem(self, worker: str, what: str) -> None:
        stack = activity.stack_of(self._plan.folder, worker)
        problem = f"worker {self._plan.worker_title(worker)} {what}\n{stack}"
        self._plan.emit(SuiteProblem(problem.strip()))

    def _retire_crashed_test(self, node: Any, session: Any) -> None:
        """Mark the test as done, or loadfile, loadscope and loadgroup would keep rerunning it."""
        assigned = session.sched.assigned_work.get(node, {})
        pending = [(s, test) for s, unit in assigned.items() for test in unit if not unit[test]]
        if not pending:
            return
        crashed_scope, crashed_test = pending[0]
        assigned[crashed_scope][crashed_test] = True
        for scope, unit in assigned.items():
            if not all(unit.values()):
                session.sched.workqueue[scope] = unit
        assigned.clear()
        session.handle_crashitem(crashed_test, node)

    def pytest_handlecrashitem(self, report: Any) -> None:
        worker = report.node.gateway.id
        if self._watchdog.activity_of(worker) is Activity.ENDING_SHARED_FIXTURE:
            self._plan.emit(SharedTeardownFailed(report.nodeid))
        if worker in self._watchdog.overdue:
            report.longrepr = (
                f"Ended at its deadline (test-timeout = {self._plan.test_timeout:g} s)"
            )
        stack = activity.stack_of(self._plan.folder, worker)
        report.longrepr = f"{report.longrepr}\n{stack}".strip()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        """Wait for the workers to exit. xdist would kill a slow one, and ignore its exit code."""
        processes = {w: p for w, p in self._watchdog.processes.items() if w in self._finished}
        for worker, process in processes.items():
            while (
                process.poll() is None and self._watchdog.activity_of(worker) is Activity.FINISHING
            ):
                time.sleep(_POLL_SECONDS)
        self._watchdog.release_all()
        if processes:
            self._session.nodemanager.group.terminate(timeout=None)
        for worker, process in processes.items():
            if code := process.wait():
                how = self._how_it_died(worker)
                with_code = "" if worker in self._watchdog.overdue else f", with {code}"
                self._report_problem(worker, f"{how} as it exited{with_code}")
        return (yield)
