"""Decide which tests, modules and fixtures are exempt from the compile check."""

import contextlib
import fnmatch
from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from accelci_pytest.simulation.findings import Ledger
from accelci_pytest.simulation.simulator import Simulator

MARKER = "no_compile_check"


class Exemptions:
    def __init__(self, globs: Sequence[str], simulator: Simulator, ledger: Ledger) -> None:
        self._globs, self._simulator, self._ledger = globs, simulator, ledger
        self._checked_items: list[pytest.Item] = []
        self.is_collecting_again = False

    def is_exempt(self, node: pytest.Item | pytest.Collector) -> bool:
        is_named = any(fnmatch.fnmatchcase(node.nodeid, glob) for glob in self._globs)
        return is_named or node.get_closest_marker(MARKER) is not None

    def begin_collector(self, collector: pytest.Collector) -> None:
        self._simulator.set_exempt(self.is_collecting_again or self.is_exempt(collector))

    def collect_again_if_exempt(self, module: pytest.Module) -> Any:
        """Collect a rejected module without the check, and return the report if it is exempt.

        A module's `pytestmark` can be read only once its import has succeeded.
        """
        self.is_collecting_again = True
        try:
            report = module.ihook.pytest_make_collect_report(collector=module)
        finally:
            self.is_collecting_again = False
        return report if report.passed and self.is_exempt(module) else None

    def end_collection(self, items: Sequence[pytest.Item]) -> None:
        self._checked_items = [item for item in items if not self.is_exempt(item)]

    def begin_test(self, item: pytest.Item) -> None:
        self._simulator.set_exempt(self.is_exempt(item))

    @contextlib.contextmanager
    def for_fixture(self, fixturedef: Any, request: Any) -> Iterator[None]:
        """Check a shared fixture that any checked test uses, even if an exempt test sets it up."""
        was_exempt = self._ledger.is_exempt
        if was_exempt and fixturedef.scope != "function":
            self._simulator.set_exempt(not self._has_checked_user(fixturedef.argname, request.node))
        try:
            yield
        finally:
            if was_exempt:
                self._simulator.set_exempt(True)

    def _has_checked_user(self, fixture: str, scope: pytest.Collector) -> bool:
        users = (i for i in self._checked_items if fixture in getattr(i, "fixturenames", ()))
        return any(scope in user.listchain() for user in users)
