"""Follow a running phase's events, and describe them for the progress line."""

from pathlib import Path

from accelci.account import events
from accelci.account.tally import DueTests
from accelci_pytest import protocol


class Progress:
    def __init__(self, folder: Path) -> None:
        self._events = events.Follower(folder)
        self._due = DueTests()
        self._ended: set[str] = set()
        self._failed: set[str] = set()
        self._compiling: dict[int, str | None] = {}

    def describe(self) -> str:
        for event in self._events.new():
            if isinstance(event, protocol.Collected | protocol.FilesSetAside):
                self._due.note(event)
            elif isinstance(event, protocol.Repeated):
                self._failed.discard(event.id)
            elif isinstance(event, protocol.Compiling):
                self._compiling[event.process] = event.name
            elif isinstance(event, protocol.StageEnded) and event.outcome:
                if not event.is_collection:
                    self._ended.add(event.id)
                if event.outcome.is_bad:
                    self._failed.add(event.id)
        total = len(self._due.ids) + len(self._due.unstarted_files)
        parts = [f"{len(self._ended)} of {total} tests" if total else "collecting"]
        if self._failed:
            parts.append(f"{len(self._failed)} failed")
        if name := next(filter(None, self._compiling.values()), None):
            parts.append(f"libtpu is compiling {name}")
        return ", ".join(parts)
