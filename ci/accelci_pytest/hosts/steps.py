"""Take a host through its collection, its tests and its end, together with the others."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import pytest

from accelci_pytest import backend_probe
from accelci_pytest.hosts import merging
from accelci_pytest.hosts.journals import StepEnd, Turn, named
from accelci_pytest.hosts.lockstep import COLLECTION, SESSION, Lockstep

_SAME_TESTS = "Every host must collect the same tests. Check for ids that depend on the process."


class _OtherHostsTest(pytest.Item):
    """Lets host 0 report the failure of a test that it has not collected."""

    def runtest(self) -> None:
        raise AssertionError("HostSteps fails it without running it.")


class HostSteps:
    def __init__(self, lockstep: Lockstep, give_up: Callable[[str], None]) -> None:
        """`give_up` is for hosts that are at different steps. Only host 0 can act on that."""
        self._lockstep, self._give_up = lockstep, give_up
        self._collection_errors: dict[str, str] = {}
        self._not_on_every_host: dict[str, str] = {}  # Each such test, and then its failure.
        self._is_in_call = False
        self._failed_subtests: list[Any] = []

    def _end(self, step: str, result: dict[str, Any]) -> list[StepEnd]:
        ends = self._lockstep.end_step(step, result)
        if len({end.step for end in ends}) > 1:
            steps = merging.by_message({n: f"ended {end.step}" for n, end in enumerate(ends)})
            self._give_up(f"The hosts are out of step, as after pytest.exit() on one.\n{steps}")
        return ends

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            last_line = merging.message_of(report).strip().rpartition("\n")[2]
            self._collection_errors[report.nodeid] = last_line.removeprefix("E ").strip()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, object, object]:
        backend_probe.describe()  # The backend starts only if every host takes part.
        own = {"tests": [item.nodeid for item in session.items], "errors": self._collection_errors}
        self._compare_collections(session, self._end(COLLECTION, own))
        return (yield)

    def _compare_collections(self, session: pytest.Session, ends: Sequence[StepEnd]) -> None:
        tests = [set(end.result["tests"]) for end in ends]
        for test in sorted(set.union(*tests) - set.intersection(*tests)):
            lacking = [host for host, own in enumerate(tests) if test not in own]
            errors = ends[lacking[0]].result["errors"]
            why = next((f"{n} gave {e}" for n, e in errors.items() if test.startswith(n)), None)
            self._not_on_every_host[test] = (
                f"{named(lacking).capitalize()} did not collect this test. {why or _SAME_TESTS}"
            )
            if self._lockstep.host == 0 == lacking[0]:
                file, _, name = test.partition("::")
                path = session.config.rootpath / file
                session.items.append(
                    _OtherHostsTest.from_parent(session, name=name, nodeid=test, path=path)
                )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self._lockstep.host == 0:
            return None
        items = {item.nodeid: item for item in session.items}
        while turn := self._lockstep.next_turn():
            following = items[turn.next_test] if turn.next_test else None
            session.config.hook.pytest_runtest_protocol(item=items[turn.test], nextitem=following)
        return True

    def _is_on_every_host(self, item: pytest.Item | None) -> bool:
        return item is not None and item.nodeid not in self._not_on_every_host

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_protocol")
    def pytest_announce_test(self, item: pytest.Item, nextitem: Any) -> Generator[None, Any, Any]:
        if self._lockstep.host == 0 and self._is_on_every_host(item):
            following = nextitem.nodeid if self._is_on_every_host(nextitem) else None
            self._lockstep.journals.add(Turn(item.nodeid, following))
        self._lockstep.unreported_failure = lambda: _failure_of_test_case(item)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Fail a test that some host lacks, without running any of it."""
        if self._is_on_every_host(item):
            return None
        name, location, hooks = item.nodeid, item.location, item.ihook
        failure = self._not_on_every_host[name]
        hooks.pytest_runtest_logstart(nodeid=name, location=location)
        for report in (
            pytest.TestReport(name, location, {}, "failed", failure, "call"),
            pytest.TestReport(name, location, {}, "passed", None, "teardown"),
        ):
            hooks.pytest_runtest_logreport(report=report)
        hooks.pytest_runtest_logfinish(nodeid=name, location=location)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """The others have not heard of such a next test, and so tear everything down."""
        if nextitem and not self._is_on_every_host(nextitem):
            item.session._setupstate.teardown_exact(None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        self._is_in_call = True
        try:
            return (yield)
        finally:
            self._is_in_call = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if self._is_in_call:  # It is a subtest's, and the hosts may have different ones.
            self._failed_subtests += [report] * report.failed
        elif not (report.when == "setup" and report.passed) or item.config.getoption("setuponly"):
            self._merge(item, report)
        return report

    def _merge(self, item: pytest.Item, report: Any) -> None:
        subtests, self._failed_subtests = self._failed_subtests, []
        divergence = self._lockstep.divergence
        if divergence and report.passed:  # The test has caught the error.
            report.outcome, report.longrepr = "failed", divergence
            vars(report).pop("wasxfail", None)
        own = subtests[0] if subtests and not report.failed else report
        step = f"the teardown of {item.nodeid}" if report.when == "teardown" else item.nodeid
        ends = self._end(step, merging.encode(item.config, own, bool(divergence)))
        results = (end.result if end.step == step else {} for end in ends)
        reports = [merging.decode(item.config, *each) for each in enumerate(results)]
        merging.merge_into(report, self._lockstep.host, reports)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._end(SESSION, {})


def _failure_of_test_case(item: pytest.Item) -> str | None:
    """unittest runs `tearDown`, which may wait at a barrier, before pytest reports a failure."""
    errors = getattr(item, "_excinfo", None)
    return errors[0].exconly().partition("\n")[0] if errors else None
