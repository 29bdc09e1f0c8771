"""Pass what was found in a fixture's set-up or a module's import on to the tests that use it."""

from collections.abc import Sequence
from typing import Any

import pytest

from accelci_pytest.simulation import fixture_requests
from accelci_pytest.simulation.findings import Ledger, Notes
from accelci_pytest.simulation.stand_in_users import StandInUsers


class Inheritance:
    def __init__(self, ledger: Ledger, users: StandInUsers) -> None:
        self._ledger, self._users = ledger, users
        self._of_fixtures: dict[Any, Notes] = {}  # The keys are the definitions of live fixtures.
        self._test_id = ""

    def begin_test(self, item: pytest.Item) -> None:
        self._test_id = item.nodeid

    def begin_collector(self, collector: pytest.Collector) -> Notes:
        """Return a collector's first notes, since its module may have been imported already."""
        return self._inherited(None, [], str(collector.path))

    def end_collector(self, collector: pytest.Collector, notes: Notes) -> None:
        if notes.stand_in_reason and not collector.path.is_dir():
            self._users.add_file(str(collector.path), notes.stand_in_reason)

    def begin_fixture(self, fixturedef: Any, request: Any) -> Notes:
        """Return the notes for a fixture's set-up, which its users inherit until its teardown."""
        file = getattr(getattr(fixturedef.func, "__code__", None), "co_filename", "")
        notes = self._of_fixtures[fixturedef] = self._inherited(request, fixturedef.argnames, file)
        fixture_requests.after_each(
            request, lambda name: notes.add(self._inherited(request, [name]))
        )
        return notes

    def end_fixture(self, fixturedef: Any) -> None:
        self._of_fixtures.pop(fixturedef, None)

    def after_setup(self, item: pytest.Item) -> None:
        """Give a test the notes of its fixtures and its module."""
        request, fixtures = getattr(item, "_request", None), getattr(item, "fixturenames", ())
        inherited = self._inherited(request, fixtures, str(item.path))
        self._ledger.notes.unraised += inherited.unraised
        if inherited.stand_in_reason:
            self._ledger.use_stand_ins(inherited.stand_in_reason)

    def after_call(self, item: pytest.Item, notes: Notes) -> None:
        """Give a test the stand-in reason of any fixture that it requested while it ran."""
        if not notes.stand_in_reason:
            request, fixtures = getattr(item, "_request", None), fixture_requests.so_far(item)
            notes.stand_in_reason = self._inherited(request, fixtures).stand_in_reason

    def _inherited(self, request: Any, fixtures: Sequence[str], file: str = "") -> Notes:
        notes = Notes(self._users.reason_for(file))
        for name in fixtures:
            used = fixture_requests.resolved(request, name)
            for fixturedef, found in self._of_fixtures.items():
                if fixturedef is used or (used is None and self._may_be_meant(fixturedef, name)):
                    notes.add(found)
        return notes

    def _may_be_meant(self, fixturedef: Any, name: str) -> bool:
        return fixturedef.argname == name and fixture_requests.is_visible(fixturedef, self._test_id)
