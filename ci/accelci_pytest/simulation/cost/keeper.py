"""Report which programs each test uses, and what the level says that they cost.

A test's list must not depend on what its worker ran before, so it has every program that the test
uses, even one that another test compiled.
"""

import contextlib
import hashlib
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from accelci_pytest.protocol import (
    CONTROL_FLOW,
    Function,
    PluginPlan,
    ProgramMeasured,
    ProgramsUsed,
)
from accelci_pytest.simulation.findings import Ledger, Owner, owner_of
from accelci_pytest.simulation.level import Acceptance, Estimate

if TYPE_CHECKING:
    from accelci_pytest.simulation.judge import Subject


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _owner_of(subject: "Subject") -> Owner:
    return owner_of(subject.definition[0]) if subject.definition else Owner.MACHINERY


def _compilation_of(subject: "Subject") -> object:
    """Return a value that is equal for the uses that count as one compilation."""
    # Whether JAX compiles one of its own operations twice depends on what its caches hold.
    is_operation = _owner_of(subject) is Owner.MACHINERY and subject.name not in CONTROL_FLOW
    return subject.key if is_operation else subject.identity


def _function_of(subject: "Subject") -> Function:
    if subject.definition and _owner_of(subject) is Owner.PROJECT:
        return Function(subject.name, *subject.definition)
    frame: Any = sys._getframe()
    in_library = None
    while frame and (owner := owner_of(frame.f_code.co_filename)) is not Owner.PROJECT:
        if in_library is None and owner is Owner.LIBRARY:
            in_library = frame
        frame = frame.f_back
    operation = subject.name if _owner_of(subject) is Owner.MACHINERY else ""
    if frame := frame or in_library:
        name = f"{subject.name} in {frame.f_code.co_name}"
        return Function(name, frame.f_code.co_filename, frame.f_lineno or 0, operation)
    return Function(subject.name, "", 0, operation)


class CostKeeper:
    def __init__(self, plan: PluginPlan, ledger: Ledger) -> None:
        self._plan = plan
        self._used: dict[object, str] | None = None  # The key of each compiled program.
        self._keys: dict[tuple[Function, Estimate, int, str], str] = {}
        self._jax_has_fast_paths = False
        ledger.on_use = self._note

    def _note(self, subject: "Subject", accepted: Acceptance, hbm_limit: int) -> None:
        self._jax_has_fast_paths = True
        if self._used is None or (compilation := _compilation_of(subject)) in self._used:
            return
        if (estimate := accepted.estimate()) is None:
            return
        function = _function_of(subject)
        if (measured := (function, estimate, hbm_limit, subject.shapes)) not in self._keys:
            key = self._keys[measured] = _digest(repr(measured))[:12]
            shapes = _digest(subject.shapes)[:6]
            figures = estimate.figures._replace(hbm_limit=hbm_limit, shapes=shapes)
            self._plan.emit(ProgramMeasured(key, function, figures, estimate.backlog_key))
        self._used[compilation] = self._keys[measured]

    def _see_every_program_again(self) -> None:
        if self._jax_has_fast_paths:
            from accelci_pytest.simulation.jax_internals import hooks

            hooks.forget_fast_paths()
            self._jax_has_fast_paths = False

    @contextlib.contextmanager
    def _used_by(self, user: str, is_test: bool = False) -> Iterator[None]:
        outer, used = self._used, dict[object, str]()
        self._see_every_program_again()
        self._used = used
        try:
            yield
        finally:
            self._used = outer
            self._see_every_program_again()
            if used:
                self._plan.emit(ProgramsUsed(user, is_test, Counter(used.values())))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        with self._used_by(collector.nodeid):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        # Any of its tests may be the one to set a shared fixture up, so it has a list of its own.
        with self._used_by(f"{fixturedef.baseid}::{fixturedef.argname} (fixture)".lstrip(":")):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        with self._used_by(item.nodeid, is_test=True):
            return (yield)
