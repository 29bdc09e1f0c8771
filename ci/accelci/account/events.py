"""Read the events that the pytest plugin has written to a folder."""

import itertools
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from accelci_pytest import protocol
from accelci_pytest.protocol import Event

_FULL_BYTES = 2**16  # With less room than this, a disk counts as full.


def begin(folder: Path) -> None:
    (folder / protocol.NONE_LOST_FILE).touch()


def any_lost(folder: Path) -> bool:
    return not (folder / protocol.NONE_LOST_FILE).exists()


def is_disk_full(folder: Path) -> bool:
    return shutil.disk_usage(folder.parent).free < _FULL_BYTES


class Follower:
    def __init__(self, folder: Path) -> None:
        self._folder, self._position = folder, 0

    def new(self) -> Iterator[Event]:
        """Yield the events since the last call. An incomplete line is left for the next call."""
        if not (path := self._folder / protocol.EVENTS_FILE).exists():
            return
        with path.open("rb") as lines:
            lines.seek(self._position)
            for line in itertools.takewhile(lambda line: line.endswith(b"\n"), lines):
                self._position += len(line)
                try:
                    data = json.loads(line)
                    yield msgspec.convert(data, protocol.EVENT_TYPES[data["event"]])
                except (ValueError, KeyError, TypeError):
                    (self._folder / protocol.NONE_LOST_FILE).unlink(missing_ok=True)


def read(folder: Path) -> Iterator[Event]:
    return Follower(folder).new()


def failed_shared_teardowns(events: Iterable[Event]) -> set[str]:
    """Return the ids of the tests in whose teardown a shared fixture failed."""
    return {event.id for event in events if isinstance(event, protocol.SharedTeardownFailed)}


def add(folder: Path, event: Event) -> None:
    with (folder / protocol.EVENTS_FILE).open("ab") as file:
        file.write(protocol.line_of(event))
