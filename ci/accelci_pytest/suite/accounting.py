"""Report to accelci every test that a process collects, each outcome, and how the process ends.

Test runs and the pytest steps of clusters both use these plugins.
"""

import os
from collections.abc import Generator

import pytest

from accelci_pytest.protocol import (
    ONLY_TESTS_FAILED,
    Collected,
    PluginPlan,
    SuiteProblem,
    activity,
)
from accelci_pytest.suite.attempts import Attempts
from accelci_pytest.suite.deadline import Deadline
from accelci_pytest.suite.failure_causes import FailureCauses
from accelci_pytest.suite.outcomes import Outcomes
from accelci_pytest.suite.session_failures import ExitStatus, SharedTeardowns
from accelci_pytest.suite.watchdog import Watchdog
from accelci_pytest.suite.worker_endings import WorkerEndings


class Accounting:
    """Set up the reporting plugins. Must be registered before the conftests, which may hang."""

    def __init__(self, plan: PluginPlan, tells_failures_apart: bool) -> None:
        """With `tells_failures_apart`, pytest may exit with ONLY_TESTS_FAILED."""
        self._plan, self._tells_failures_apart = plan, tells_failures_apart
        self._is_worker = "PYTEST_XDIST_WORKER" in os.environ
        self._exit_status = ExitStatus(plan, self._is_worker)
        self._deadline = None if self._is_worker else Deadline(plan, activity.MAIN)

    @pytest.hookimpl(trylast=True)  # By then, xdist has decided whether there are workers.
    def pytest_configure(self, config: pytest.Config) -> None:
        plan = self._plan
        if self._is_worker:
            self._deadline = Deadline(plan, config.workerinput["accelci_gateway"])  # type: ignore[attr-defined]
        parts: list[object] = [self._deadline, self._exit_status]
        if not self._is_worker:
            parts.append(Outcomes(plan, config))
        if config.pluginmanager.has_plugin("dsession"):
            watchdog = Watchdog(plan)
            parts += [watchdog, WorkerEndings(plan, config, watchdog)]
        else:
            parts += [Attempts(), SharedTeardowns(plan), FailureCauses()]
        for part in parts:
            config.pluginmanager.register(part, f"accelci-{type(part).__name__.lower()}")

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, object, object]:
        tests = [item.nodeid for item in session.items]
        self._plan.emit(Collected(tests, self._plan.fresh_file))
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        try:
            status = yield
        except pytest.UsageError:
            raise
        except BaseException as error:
            if self._is_worker:  # By now, xdist no longer reads the worker's messages.
                self._plan.emit(SuiteProblem(f"A worker failed as it ended: {error!r}"))
            raise
        finally:
            if self._deadline:
                self._deadline.begin_to_exit()
        self._exit_status.report_if_changed()
        if self._tells_failures_apart and self._exit_status.is_for_failed_tests(status):
            return ONLY_TESTS_FAILED
        return int(status)
