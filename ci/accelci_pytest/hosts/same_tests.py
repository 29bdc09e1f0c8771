"""Fail the tests that only some hosts have collected, and have all hosts run the others in turn."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import pytest

from accelci_pytest import backend_probe
from accelci_pytest.hosts.journals import Turn
from accelci_pytest.hosts.lockstep import COLLECTION, Lockstep
from accelci_pytest.hosts.naming import by_message, named
from accelci_pytest.suite.attempts import message_of

_SAME_TESTS = "Every host must collect the same tests. Check for ids that depend on the process."


def differences(collections: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Return a failure for each test that some host lacks, and each error that host 0 lacks."""
    tests, failures = [set(each["tests"]) for each in collections], dict[str, str]()
    for test in sorted(set.union(*tests) - set.intersection(*tests)):
        lacking = [host for host, own in enumerate(tests) if test not in own]
        reasons = collections[lacking[0]]["errors"] | collections[lacking[0]]["skips"]
        causes = (f"Collecting {n} ended with: {r}" for n, r in reasons.items() if _is_in(test, n))
        why = next(causes, _SAME_TESTS)
        failures[test] = f"{named(lacking).capitalize()} did not collect this test. {why}"
    errors = [each["errors"] for each in collections]
    for module in sorted({name for own in errors for name in own} - set(errors[0])):
        if not any(_is_in(test, module) for test in failures):
            having = {host: own[module] for host, own in enumerate(errors) if module in own}
            failures[module] = by_message(having)
    return failures


def _is_in(test: str, collector: str) -> bool:
    return collector in ("", ".") or test.startswith((f"{collector}::", f"{collector}/"))


class _OtherHostsTest(pytest.Item):
    """A placeholder through which host 0 reports a failure of what it has not collected."""

    def runtest(self) -> None:
        raise AssertionError("SameTests fails it without running it.")


class SameTests:
    def __init__(self, lockstep: Lockstep) -> None:
        self._lockstep, self._is_first = lockstep, lockstep.host == 0
        self._errors: dict[str, str] = {}
        self._skips: dict[str, str] = {}
        self._failures: dict[str, str] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            last_line = message_of(report).strip().rpartition("\n")[2]
            self._errors[report.nodeid] = last_line.removeprefix("E ").strip()
        elif isinstance(report.longrepr, tuple):
            self._skips[report.nodeid] = report.longrepr[2]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, object, object]:
        backend_probe.describe()  # The backend starts only if every host takes part.
        tests = [item.nodeid for item in session.items]
        own = {"tests": tests, "errors": self._errors, "skips": self._skips}
        results = self._lockstep.end_step(COLLECTION, own)
        self._failures = differences([result or own for result in results])
        if self._is_first:
            for test in sorted(self._failures.keys() - tests):
                file, _, name = test.partition("::")
                path = session.config.rootpath / file
                session.items.append(
                    _OtherHostsTest.from_parent(session, name=name or file, nodeid=test, path=path)
                )
        return (yield)

    def _is_on_every_host(self, item: pytest.Item | None) -> bool:
        return item is not None and item.nodeid not in self._failures

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self._is_first:
            return None
        items = {item.nodeid: item for item in session.items}
        while (turn := self._lockstep.next_turn()).test:
            following = items[turn.next_test] if turn.next_test else None
            session.config.hook.pytest_runtest_protocol(item=items[turn.test], nextitem=following)
        return True

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_protocol")
    def pytest_announce_test(self, item: pytest.Item, nextitem: Any) -> Generator[None, Any, Any]:
        if self._is_first and self._is_on_every_host(item):
            following = nextitem.nodeid if self._is_on_every_host(nextitem) else None
            self._lockstep.journals.add(Turn(item.nodeid, following))
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Fail a test that some host lacks, without running any of it."""
        if self._is_on_every_host(item):
            return None
        name, location, hooks = item.nodeid, item.location, item.ihook
        hooks.pytest_runtest_logstart(nodeid=name, location=location)
        for report in (
            pytest.TestReport(name, location, {}, "failed", self._failures[name], "call"),
            pytest.TestReport(name, location, {}, "passed", None, "teardown"),
        ):
            hooks.pytest_runtest_logreport(report=report)
        hooks.pytest_runtest_logfinish(nodeid=name, location=location)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        # The other hosts were given no next test, so they tear everything down. Do the same.
        if nextitem and not self._is_on_every_host(nextitem):
            item.session._setupstate.teardown_exact(None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        if self._is_first:  # The hooks that follow may need the other hosts.
            self._lockstep.journals.add(Turn())
        return (yield)
