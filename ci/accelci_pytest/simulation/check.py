"""The compile check's pytest hooks, which call on `exemptions`, `inheritance` and `reporting`."""

from collections.abc import Generator, Sequence
from typing import Any

import pytest

from accelci_pytest.simulation import reporting
from accelci_pytest.simulation.exemptions import MARKER, Exemptions
from accelci_pytest.simulation.findings import Ledger, Notes
from accelci_pytest.simulation.inheritance import Inheritance
from accelci_pytest.simulation.simulator import Simulator
from accelci_pytest.simulation.stand_in_users import StandInUsers

MARKER_HELP = f"{MARKER}: exempt from the TPU compile check"


class CompileCheck:
    def __init__(
        self, exempt: Sequence[str], simulator: Simulator, ledger: Ledger, users: StandInUsers
    ) -> None:
        self._simulator, self._ledger, self._users = simulator, ledger, users
        self._exemptions = Exemptions(exempt, simulator, ledger)
        self._inheritance = Inheritance(ledger, users)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", MARKER_HELP)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        self._exemptions.begin_collector(collector)
        notes = self._ledger.notes = self._inheritance.begin_collector(collector)
        with self._users.watched():
            report = yield
        if self._exemptions.is_collecting_again:
            return report
        self._inheritance.end_collector(collector, notes)
        if failure := reporting.failure_of_collector(report):
            if isinstance(collector, pytest.Module):
                if again := self._exemptions.collect_again_if_exempt(collector):
                    return again
            reporting.fail(report, [failure])
        elif notes.unraised and not self._exemptions.is_exempt(collector):
            reporting.fail(report, notes.unraised)
            report.result = []
        elif notes.stand_in_reason and not report.passed:
            level = self._simulator.level.name
            reporting.excuse(report, str(collector.path), notes.stand_in_reason, level)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._exemptions.end_collection(session.items)
        if session.items and not session.config.getoption("collectonly"):
            self._simulator.prove()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        # A test may have been the first to import Pallas, or broken hooks may have failed every
        # import, which leaves no test to trigger the proof above.
        self._simulator.prove_if_started()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: Any
    ) -> Generator[None, object, object]:
        notes = self._inheritance.begin_fixture(fixturedef, request)
        with self._exemptions.for_fixture(fixturedef, request), self._ledger.nested(notes):
            return (yield)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._inheritance.end_fixture(fixturedef)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        self._exemptions.begin_test(item)
        self._inheritance.begin_test(item)
        self._ledger.notes = Notes()
        self._users.begin_test()
        try:
            with self._users.watched():
                return (yield)
        finally:
            self._inheritance.after_setup(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        with self._users.watched():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, object, object]:
        with self._users.watched():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        notes = self._ledger.notes
        unraised, notes.unraised = notes.unraised, []
        if unraised:
            reporting.fail_call(call, unraised[0])
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if call.when == "call":
            self._inheritance.after_call(item, notes)
        failures = reporting.failures_of_test(error, unraised, notes)
        reporting.rewrite_test_report(
            report,
            file=str(item.path),
            error=error,
            failures=failures,
            stand_in_reason=notes.stand_in_reason,
            has_rounded=self._ledger.has_rounded,
            level=self._simulator.level.name,
        )
        return report
