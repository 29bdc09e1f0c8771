"""Track which modules hold stand-in values, and keep tests from stalling on such values."""

import builtins
import contextlib
import functools
import importlib
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from accelci_pytest.imports import is_importing
from accelci_pytest.simulation.findings import Ledger

# Neither pytest-timeout nor profilers use this signal.
_INTERRUPT_SIGNAL = signal.SIGXCPU
_DEADLINE_SHARE = 0.9  # Of the test's timeout, after which a test with stand-in values is stopped.


class NoProgress(BaseException):
    """Stops a test that is stuck on stand-in values, even within an `except Exception`."""


class StandInUsers:
    def __init__(self, ledger: Ledger, idle_limit: float, test_timeout: float) -> None:
        self._ledger, self._idle_limit, self._test_timeout = ledger, idle_limit, test_timeout
        self._files: dict[str, str] = {}
        self._is_watching = self._is_debugging = False
        self._test_start = time.monotonic()
        ledger.on_stand_ins.append(self._note)

    def reason_for(self, file: str) -> str | None:
        """Say why a module's values may be stand-ins, if they may."""
        return self._files.get(file)

    def add_file(self, file: str, reason: str) -> None:
        self._files.setdefault(file, reason)

    def begin_test(self) -> None:
        self._test_start = time.monotonic()

    def pytest_enter_pdb(self) -> None:
        self._is_debugging = True

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Within the block, interrupt code that has stand-in values and reaches no new program."""
        self._is_watching = True
        try:
            yield
        finally:
            self._is_watching = False

    def _note(self, reason: str) -> None:
        self._start_watching()
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if is_importing(frame):
                self._follow_imports()
                self.add_file(frame.f_code.co_filename, reason)

    @functools.cache  # noqa: B019
    def _follow_imports(self) -> None:
        """Pass a module's stand-in reason on to any code that imports the module."""
        for owner, name in ((builtins, "__import__"), (importlib, "import_module")):
            setattr(owner, name, functools.partial(self._import, getattr(owner, name)))

    def _import(
        self, own: Callable[..., ModuleType], /, name: str, *args: Any, **kwargs: Any
    ) -> ModuleType:
        module = own(name, *args, **kwargs)
        names = args[2] if len(args) > 2 and args[2] else ()
        dotted = [name, *(f"{module.__name__}.{part}" for part in names)]
        for each in (module, *map(sys.modules.get, dotted)):
            file = vars(each).get("__file__", "") if isinstance(each, ModuleType) else ""
            if reason := self.reason_for(file):
                self._ledger.use_stand_ins(reason)
        return module

    @functools.cache  # noqa: B019
    def _start_watching(self) -> None:
        self._skip_numpy_assertions()
        threading.Thread(target=self._watch, daemon=True).start()

    def _skip_numpy_assertions(self) -> None:
        # A failed assertion on stand-in values would only keep the test from its later programs.
        utils: Any = importlib.import_module("numpy.testing._private.utils")
        compare = utils.assert_array_compare

        @functools.wraps(compare)
        def compare_real_values(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            if self._ledger.notes.stand_in_reason is None:
                compare(*args, **kwargs)

        utils.assert_array_compare = compare_real_values

    def pytest_sessionstart(self) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(_INTERRUPT_SIGNAL, self._interrupt)

    def _is_stuck(self) -> bool:
        if not self._is_watching or self._is_debugging or not self._ledger.notes.stand_in_reason:
            return False
        running = time.monotonic() - self._test_start
        is_nearly_killed = 0 < self._test_timeout * _DEADLINE_SHARE < running
        return is_nearly_killed or self._ledger.idle_seconds > self._idle_limit

    def _watch(self) -> None:
        main = threading.main_thread().ident
        while main:
            time.sleep(0.25)
            if self._is_stuck() and signal.getsignal(_INTERRUPT_SIGNAL) == self._interrupt:
                signal.pthread_kill(main, _INTERRUPT_SIGNAL)

    def _interrupt(self, _number: int, _frame: object) -> None:
        if self._is_stuck():
            notes, stopped = self._ledger.notes, "; it was stopped, as it reached no new program"
            notes.stand_in_reason = f"{notes.stand_in_reason}".removesuffix(stopped) + stopped
            self._ledger.last_progress = time.monotonic()
            raise NoProgress
