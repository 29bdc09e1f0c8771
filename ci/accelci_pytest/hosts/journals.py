"""What each host has done so far, in a file that it appends to and all hosts read.

Unlike messages, files outlast a crash and need no host to be listening.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from io import FileIO
from json import dumps, loads  # A test may patch `json`.
from typing import Any, NamedTuple


class Turn(NamedTuple):
    """Host 0 is about to run a test or, if `test` is None, to end its session."""

    test: str | None = None
    next_test: str | None = None


class SharedProgram(NamedTuple):
    """A host is about to run a program on the devices of these hosts."""

    hosts: Sequence[int]
    name: str
    key: str
    left_out_for: str | None  # Why this host's CPU will not run it.


class StepEnd(NamedTuple):
    """A host has ended its start, its collection, a test's body or teardown, or its session."""

    step: str
    result: Mapping[str, Any]


class Wait(NamedTuple):
    """A host has begun to wait for others or, if `description` is None, has stopped waiting."""

    description: str | None = None
    failure: str | None = None  # A failure of the test that pytest has not reported yet.
    has_threads: bool = False  # Other threads are running, and may yet end any host's wait.


Entry = Turn | SharedProgram | StepEnd | Wait
_KINDS = {kind.__name__: kind for kind in (Turn, SharedProgram, StepEnd, Wait)}


@dataclass
class HostHistory:
    turns: list[Turn] = field(default_factory=list)
    ends: list[StepEnd] = field(default_factory=list)
    # For each step's number, the programs that this host shares with the reading one.
    programs: dict[int, list[SharedProgram]] = field(default_factory=lambda: defaultdict(list))
    wait: Wait = field(default_factory=Wait)


class Journals:
    def __init__(self, folder: str, count: int, own: int) -> None:
        self.own, self.hosts = own, [HostHistory() for _ in range(count)]
        # Open files keep working in a test that fakes the file system.
        self._writer = FileIO(f"{folder}/journal-{own}", "a")
        self._readers = [FileIO(f"{folder}/journal-{host}", "a+") for host in range(count)]
        for reader in self._readers:
            reader.seek(0)
        self._unread = [b""] * count
        self._lock = threading.Lock()
        self.entries = 0

    def add(self, entry: Entry) -> None:
        line = dumps([type(entry).__name__, *entry], default=repr).encode() + b"\n"
        while line:
            line = line[self._writer.write(line) :]

    def catch_up(self) -> None:
        with self._lock:
            for host, reader in enumerate(self._readers):
                if data := reader.readall():
                    *lines, self._unread[host] = (self._unread[host] + data).split(b"\n")
                    for kind, *fields in map(loads, lines):
                        self._note(self.hosts[host], _KINDS[kind](*fields))

    def close(self) -> None:
        for file in (self._writer, *self._readers):
            file.close()

    def _note(self, history: HostHistory, entry: Entry) -> None:
        self.entries += 1
        match entry:
            case Turn():
                history.turns.append(entry)
            case SharedProgram() if self.own in entry.hosts:
                history.programs[len(history.ends)].append(entry)
            case StepEnd():
                history.programs.pop(len(history.ends) - 1, None)  # Every host is past that step.
                history.ends.append(entry)
            case Wait():
                history.wait = entry
