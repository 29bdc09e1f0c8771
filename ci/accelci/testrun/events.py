"""This module reads the plugin's events, and fills in a phase's result from them."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from accelci import terminal_text
from accelci.records.model import PhaseResult, TestResult
from accelci_pytest import protocol
from accelci_pytest.protocol import Event, Outcome

# A test has a report for each stage and subtest. The one that comes last here stands.
_SEVERITY = (
    Outcome.UNFINISHED,
    Outcome.PASSED,
    Outcome.XPASSED,
    Outcome.SKIPPED,
    Outcome.XFAILED,
    Outcome.COMPILED_ONLY,
    Outcome.LOWERED_ONLY,
    Outcome.ERROR,
    Outcome.FAILED,
)
_LOST = "Some results were lost on their way. Is {} full? Free space, or set TMPDIR."


class Follower:
    def __init__(self, folder: Path) -> None:
        self._folder, self._position = folder, 0

    def new(self) -> Iterator[Event]:
        """Yield the events since the last call. A line that is not whole yet is left for later."""
        if not (path := self._folder / protocol.EVENTS_FILE).exists():
            return
        with path.open("rb") as lines:
            lines.seek(self._position)
            for line in itertools.takewhile(lambda line: line.endswith(b"\n"), lines):
                self._position += len(line)
                try:
                    data = json.loads(line)
                    yield msgspec.convert(data, protocol.EVENT_TYPES[data["event"]])
                except ValueError:
                    yield protocol.EnvironmentProblem(_LOST.format(self._folder.parent))


def read(folder: Path) -> Iterator[Event]:
    return Follower(folder).new()


def add(folder: Path, event: Event) -> None:
    with (folder / protocol.EVENTS_FILE).open("ab") as file:
        file.write(protocol.line_of(event))


class CollectedTests:
    """Count a phase's tests over its pytests. A file that is yet to start counts as one test."""

    def __init__(self) -> None:
        self._counts: dict[str | None, int] = {}
        self._set_aside: set[str] = set()

    def note(self, event: protocol.Collected | protocol.FilesSetAside) -> None:
        if isinstance(event, protocol.FilesSetAside):
            self._set_aside.update(event.files)
        else:  # Each worker of a pytest collects the same tests.
            self._counts[event.fresh_file] = max(self._counts.get(event.fresh_file, 0), event.count)

    @property
    def in_fresh_files(self) -> int:
        return sum(self._counts.get(file, 1) for file in self._set_aside)

    @property
    def total(self) -> int:
        return self._counts.get(None, 0) + self.in_fresh_files


def apply(events: Iterable[Event], phase: PhaseResult, started: float, root: Path) -> list[Event]:
    """Fill in the phase, and return the events that concern the whole run."""
    tests: dict[str, TestResult] = {}
    others: list[Event] = []
    collected = CollectedTests()
    for event in events:
        match event:
            case protocol.StageEnded():
                if event.id not in tests:
                    start = round(event.start - started, 3)
                    test = TestResult(event.id, start=start, worker=event.worker, lane=event.lane)
                    tests[event.id] = test
                    _list_for(event, phase).append(test)
                _add_stage(tests[event.id], event, root)
            case protocol.Collected():
                collected.note(event)
            case protocol.FilesSetAside():
                collected.note(event)
                others.append(event)
            case protocol.ShardsSplit():
                phase.split, phase.tests_in_all_shards = event.fingerprint, event.total
            case protocol.Backend():
                phase.backend = event
            case protocol.SuiteProblem():
                phase.problems.append(event.message)
            case _:
                others.append(event)
    phase.collected = collected.total
    if phase.tests_in_all_shards is not None:
        phase.tests_in_all_shards += collected.in_fresh_files
    return others


def _list_for(stage: protocol.StageEnded, phase: PhaseResult) -> list[TestResult]:
    if not stage.is_collection:
        return phase.tests
    return phase.collection_errors if stage.outcome is Outcome.ERROR else phase.skipped_modules


def _add_stage(test: TestResult, stage: protocol.StageEnded, root: Path) -> None:
    test.seconds = round(test.seconds + stage.seconds, 4)
    test.setup_seconds += round(stage.setup_seconds, 4)
    if stage.outcome and _SEVERITY.index(stage.outcome) > _SEVERITY.index(test.outcome):
        test.outcome, test.skip_reason = stage.outcome, stage.skip_reason
        if details := stage.details:
            test.message = terminal_text.without_colour(details.message).replace("\0", "\\0")
            test.file, test.line = os.path.relpath(details.file, root), details.line
            test.frames = [(os.path.relpath(file, root), line) for file, line in details.frames]
