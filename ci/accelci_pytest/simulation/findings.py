"""Record what the simulation finds while a test, a fixture or an import runs.

Two kinds of result are kept apart. A `TpuFailure` says that a TPU would fail. A stand-in reason
says why the CPU did not run a program which the level accepts.
"""

import contextlib
import enum
import functools
import linecache
import os
import re
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelci_pytest.protocol import installed_files

Place = tuple[str, int]
_MAX_PLACES = 4
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_RUNNERS = ("/_pytest/", "/pluggy/", "/xdist/", "/execnet/", "/absl/testing/", "/pytest/")
_MAX_REASON_LENGTH = 200
_OBJECT_ADDRESS = re.compile(r"\(id=\d{9,}\)| at 0x[0-9a-f]+")


def as_reason(message: str) -> str:
    """Return a message's first line without objects' addresses, so that equal reasons match."""
    line = _OBJECT_ADDRESS.sub("", message.strip().partition("\n")[0])
    if len(line) <= _MAX_REASON_LENGTH:
        return line
    # The dots mark a cut, where accelci looks for the start of a secret to redact.
    return f"{line[:_MAX_REASON_LENGTH]}..."


@dataclass(frozen=True)
class TpuFailure:
    """An error that a TPU would give, and the user's lines that lead to it, innermost first."""

    message: str
    places: tuple[Place, ...]

    def seen_from_here(self) -> "TpuFailure":
        """Return a copy that also lists the user's lines on the current stack."""
        stack = traceback.walk_stack(sys._getframe())
        running = users_places((frame.f_code.co_filename, line) for frame, line in stack)
        return TpuFailure(self.message, tuple(dict.fromkeys([*self.places, *running])))

    def attach_to(self, error: BaseException) -> None:
        vars(error)["accelci_failure"] = self

    def is_attached_to(self, error: BaseException) -> bool:
        return vars(error).get("accelci_failure") is self

    def __str__(self) -> str:
        first, _, rest = self.message.strip().partition("\n")
        lines = [
            f"  {os.path.relpath(file)}:{line}: {linecache.getline(file, line).strip()}"
            for file, line in self.places
        ]
        return "\n".join([first, *lines, rest]).strip()


def failure_behind(error: BaseException | None, or_during: bool = False) -> TpuFailure | None:
    """Return the failure that is attached to an error, its causes or the errors that it groups.

    With `or_during`, also search the errors that were being handled when it was raised.
    """
    pending, seen = [error], set()
    while pending:
        if (error := pending.pop()) is not None and id(error) not in seen:
            seen.add(id(error))
            if isinstance(failure := vars(error).get("accelci_failure"), TpuFailure):
                return failure
            pending += [error.__cause__, error.__context__ if or_during else None]
            if type(error).__name__.endswith("ExceptionGroup"):
                pending += getattr(error, "exceptions", ())
    return None


class Owner(enum.Enum):
    PROJECT = enum.auto()
    LIBRARY = enum.auto()
    MACHINERY = enum.auto()  # JAX, pytest, Python and accelci, whose frames are not shown.


@functools.cache
def owner_of(file: str) -> Owner:
    jax, ours = sys.modules["jax"].__path__[0], Path(__file__).parents[1]
    if file.startswith((f"{jax}{os.sep}", f"{jax}lib{os.sep}", f"{ours}{os.sep}", "<")):
        return Owner.MACHINERY
    if installed_files.is_installed(file):
        return Owner.MACHINERY if any(runner in file for runner in _RUNNERS) else Owner.LIBRARY
    is_ours = file.endswith(f"{ours.name}{os.sep}rank.py")  # A node runs its own copy.
    return Owner.MACHINERY if is_ours or file.startswith(_STANDARD_LIBRARY) else Owner.PROJECT


def users_places(frames: Iterable[Place]) -> list[Place]:
    """Return the innermost frames in the project, or else the innermost in any library but JAX."""
    places = dict.fromkeys(frames)
    project = [place for place in places if owner_of(place[0]) is Owner.PROJECT]
    return project[:_MAX_PLACES] or [p for p in places if owner_of(p[0]) is Owner.LIBRARY][:1]


@dataclass
class Notes:
    """What the simulation has found in one test, fixture or collector."""

    stand_in_reason: str | None = None
    # Failures to report when the current set-up, call, teardown or collection ends.
    unraised: list[TpuFailure] = field(default_factory=list)
    kernel_seconds: float = 0

    def add(self, other: "Notes") -> None:
        self.stand_in_reason = self.stand_in_reason or other.stand_in_reason
        self.unraised += [failure for failure in other.unraised if failure not in self.unraised]


class Ledger:
    """The state that the hooks in JAX write, and the hooks in pytest read."""

    def __init__(self) -> None:
        self.notes = Notes()
        self.is_exempt = False
        self.has_rounded = False  # Some program of this process rounds, so any value may be off.
        self.last_progress = time.monotonic()
        self.on_stand_ins: list[Callable[[str], None]] = []
        # Called for each use of a program, with its `Subject`, its `Acceptance` and its TPU's HBM.
        self.on_use: Callable[[Any, Any, int], None] = lambda *_: None
        # Called with the module of each program that the `tpu_compiler` fixture compiles.
        self.on_compile_only: Callable[[Any], None] = lambda _: None
        # Called before each run of a program that spans hosts, with its hosts, name, key and any
        # reason to leave it out. Returns such a reason if any of the hosts has one.
        self.meet_other_hosts: Callable[[Sequence[int], str, str, str | None], str | None] | None
        self.meet_other_hosts = None
        self._compiling = 0

    def use_stand_ins(self, reason: str) -> None:
        if self.notes.stand_in_reason is None:
            self.notes.stand_in_reason = reason
            self.last_progress = time.monotonic()
        for listener in self.on_stand_ins:
            listener(self.notes.stand_in_reason)

    @contextlib.contextmanager
    def nested(self, notes: Notes) -> Iterator[None]:
        """Write to these notes within the block, and then add them to the outer ones."""
        outer, self.notes = self.notes, notes
        try:
            yield
        finally:
            self.notes = outer
            outer.add(notes)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        self._compiling += 1
        try:
            yield
        finally:
            self._compiling -= 1

    @property
    def idle_seconds(self) -> float:
        """Return the time since the last progress, such as a new verdict, or 0 while compiling."""
        return 0 if self._compiling else time.monotonic() - self.last_progress
