"""What each host has done so far, in a file that it appends to and all hosts read.

Files carry the news since they outlast a crash, and need no host to be listening.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from json import dumps, loads  # A test may replace those of `json`.
from os import read, write
from pathlib import Path
from typing import Any, NamedTuple

_CHUNK = 2**20


class Turn(NamedTuple):
    """Host 0 is about to run this test."""

    test: str
    next_test: str | None


class SharedProgram(NamedTuple):
    """A host is about to run a program on the devices of these hosts."""

    hosts: Sequence[int]
    name: str
    key: str
    left_out_for: str | None  # Why this host's CPU will not run it.


class StepEnd(NamedTuple):
    """A host has ended a step: its collection, a test's body or teardown, or its session."""

    step: str
    result: Mapping[str, Any]


class Wait(NamedTuple):
    """A host has begun to wait for others or, without a description, has gone on."""

    description: str | None = None
    failure: str | None = None  # The test has failed so, and pytest has not reported it yet.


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
        paths = [Path(folder, f"journal-{host}") for host in range(count)]
        self.own, self.hosts = own, [HostHistory() for _ in paths]
        self._writer = os.open(paths[own], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._readers = [os.open(path, os.O_RDONLY | os.O_CREAT, 0o600) for path in paths]
        self._unread = [b""] * count
        self._lock = threading.Lock()
        self.entries = 0

    def add(self, entry: Entry) -> None:
        line = dumps([type(entry).__name__, *entry], default=repr).encode() + b"\n"
        while line:
            line = line[write(self._writer, line) :]

    def catch_up(self) -> None:
        with self._lock:
            for host, reader in enumerate(self._readers):
                while data := read(reader, _CHUNK):
                    *lines, self._unread[host] = (self._unread[host] + data).split(b"\n")
                    for kind, *fields in map(loads, lines):
                        self._note(self.hosts[host], _KINDS[kind](*fields))

    def close(self) -> None:
        for descriptor in (self._writer, *self._readers):
            os.close(descriptor)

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


def named(hosts: Sequence[int]) -> str:
    """Return "host 1", or "hosts 0, 2 and 3"."""
    *others, last = map(str, hosts)
    return f"hosts {', '.join(others)} and {last}" if others else f"host {last}"
