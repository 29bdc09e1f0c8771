"""This module gives each xdist worker its lane, and deals with a worker that dies."""

from collections.abc import Generator, Sequence
from typing import Any

import pytest

from accelci_pytest.protocol import PluginPlan, SuiteProblem
from accelci_pytest.suite import deadline
from accelci_pytest.suite.watchdog import Watchdog


class Workers:
    def __init__(self, plan: PluginPlan, config: pytest.Config, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._plan = plan
        self._config = config
        self._ready: set[str] = set()
        self._scheduler: Any = None

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        # execnet sets these before pytest loads. A replacement gets the dead worker's spec,
        # and with it the freed chip.
        for lane, (spec, env) in enumerate(zip(specs, self._plan.lanes, strict=False)):
            spec.env.update(env)
            spec.accelci_lane = lane

    def pytest_configure_node(self, node: Any) -> None:
        lane = self._plan.first_lane + node.gateway.spec.accelci_lane
        node.workerinput |= {"accelci_lane": lane, "accelci_gateway": node.gateway.id}
        if self._plan.fresh_file:  # Tests choose their ports by this id, and all would have gw0.
            node.workerinput["workerid"] = f"gw{lane}"

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self, log: Any) -> Generator[None, Any, Any]:
        from xdist.scheduler import LoadScheduling

        from accelci_pytest.suite.scheduler import ByDuration

        self._scheduler = yield
        # A scheduler that the user chose, with --dist or in a conftest, stays.
        if (
            self._config.known_args_namespace.dist == "no"
            and type(self._scheduler) is LoadScheduling
        ):
            self._scheduler = ByDuration(self._config, log, self._plan)
        return self._scheduler

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        self._ready.add(node.gateway.id)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        worker, session = node.gateway.id, self._config.pluginmanager.getplugin("dsession")
        assert session is not None
        title = self._plan.worker_title(worker)
        if worker not in self._ready and (error or not session.shuttingdown):
            # Its replacement would end the same way, and the others would wait for it.
            session._max_worker_restart = 0
            session.shouldstop = f"worker {title} ended before its first test"
            self._plan.emit(SuiteProblem(f"{session.shouldstop}\n{self._stack(worker)}".strip()))
        elif error and error != "keyboard-interrupt" and self._was_finishing(worker):
            session._max_worker_restart = 0  # No test is left for a replacement.
            how = "hung" if worker in self._watchdog.overdue else "crashed"
            problem = f"worker {title} {how} after its last test\n{self._stack(worker)}"
            self._plan.emit(SuiteProblem(problem.strip()))
        elif error and hasattr(self._scheduler, "assigned_work"):
            self._retire_crashed_test(node, session)

    def _was_finishing(self, worker: str) -> bool:
        activity = deadline.activity_of(self._plan, worker)
        return activity is not None and activity[0] is deadline.Activity.FINISHING

    def _retire_crashed_test(self, node: Any, session: Any) -> None:
        """Mark the test as done, or loadfile, loadscope and loadgroup would keep rerunning it."""
        assigned = self._scheduler.assigned_work.get(node, {})
        pending = [(s, test) for s, unit in assigned.items() for test in unit if not unit[test]]
        if not pending:
            return
        assigned[pending[0][0]][pending[0][1]] = True
        for scope, unit in assigned.items():
            if not all(unit.values()):
                self._scheduler.workqueue[scope] = unit
        assigned.clear()
        session.handle_crashitem(pending[0][1], node)

    def pytest_handlecrashitem(self, report: Any) -> None:
        stack = self._stack(worker := report.node.gateway.id)
        if worker in self._watchdog.overdue:
            report.longrepr = (
                f"Ended at its deadline (test-timeout = {self._plan.test_timeout:g} s)"
            )
        report.longrepr = f"{report.longrepr}\n{stack}".strip()

    def _stack(self, worker: str) -> str:
        path = self._plan.stack_file(worker)
        lines = path.read_text(errors="replace").splitlines() if path.exists() else []
        runner = (
            "/_pytest/",
            "/pluggy/",
            "/execnet/",
            "/xdist/",
            '"<string>"',
            "Extension modules",
        )
        return "\n".join(line for line in lines if not any(part in line for part in runner))
