"""Make each test's fingerprint from its trail, and from the code that checks its results."""

import enum
import functools
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from accelci.records.model import Record, TestResult
from accelci.testrun.code_files import CodeFiles, NoFingerprint
from accelci_pytest.protocol import Event, Outcome, TrailsEnded, TrailSummary

# Increase this when what a fingerprint covers changes, so that no older one matches.
VERSION = 1
_LENGTH = 32


def add(record: Record, events: Sequence[Event], files: CodeFiles) -> None:
    workers = [event for event in events if isinstance(event, TrailsEnded)]
    phases = [
        _PhaseTrails([worker for worker in workers if worker.phase is phase.name], files)
        for phase in record.phases
    ]
    for test in record.tests:
        try:
            _require_evidence(record, test)
            parts = [part for phase in phases if (part := phase.digest_of(test))]
            if not parts:
                raise NoFingerprint("its worker ended early")
            test.fingerprint = _digest([str(VERSION), *parts])[:_LENGTH]
        except NoFingerprint as reason:
            test.no_fingerprint = str(reason)


def _require_evidence(record: Record, test: TestResult) -> None:
    if record.simulation and record.simulation.identity_off:
        raise NoFingerprint("the TPU identity was off")
    if record.compile_check and record.compile_check.off:
        raise NoFingerprint("the compile check was off")
    if not (test.outcome is Outcome.PASSED or test.outcome.had_stand_ins):
        raise NoFingerprint(f"its outcome is {test.outcome}")


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


class _Extent(enum.Enum):
    """How much of the project's code a test's fingerprint covers."""

    TEST_CODE = enum.auto()
    WITH_LIBRARY = enum.auto()  # Every module that the test has imported or run.
    WHOLE_PROJECT = enum.auto()  # The test stopped early, and its rest might use any file.


class _Code(NamedTuple):
    digest: str
    obstacle: str | None


class _PhaseTrails:
    """The merged trails of a phase's workers, so that it does not matter which one ran a test."""

    def __init__(self, workers: Sequence[TrailsEnded], files: CodeFiles) -> None:
        self._files = files
        self._worker_of = {test: worker for worker in workers for test in worker.tests}
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._reads: dict[str, set[str]] = defaultdict(set)
        self._at_import: dict[str, list[TrailSummary]] = defaultdict(list)
        for worker in workers:
            for file, module in worker.modules.items():
                self._imports[file].update(module.imports)
                self._reads[file].update(module.reads)
                if module.trail:
                    self._at_import[file].append(module.trail)
        self._plugins = {file for worker in workers for file in worker.plugins}
        self._preloaded = {file for worker in workers for file in worker.preloaded}
        self._test_files = {file for worker in workers for file in worker.test_files}
        self._test_folders = {Path(file).parent for file in self._test_files}
        self._sees_calls = all(worker.sees_calls for worker in workers)
        self._code = functools.cache(self._find_code)
        self._is_plainly_test_code = functools.cache(self._find_whether_plainly_test_code)
        self._is_test_code = functools.cache(self._find_whether_test_code)

    def digest_of(self, test: TestResult) -> str | None:
        if (worker := self._worker_of.get(test.id)) is None:
            return None
        trail = worker.tests[test.id]
        assert trail.own_file is not None
        code = self._code(trail.own_file, frozenset(trail.files), self._extent(test, trail))
        if obstacle := trail.obstacle or code.obstacle or worker.obstacle:
            raise NoFingerprint(obstacle)
        return _digest([worker.phase, trail.traffic, code.digest, worker.settings])

    def _extent(self, test: TestResult, trail: TrailSummary) -> _Extent:
        if not test.outcome.had_stand_ins:
            return _Extent.WITH_LIBRARY if trail.calls_host else _Extent.TEST_CODE
        ran_to_the_end = all(self._files.ends_its_function(*place) for place in trail.failed_at)
        if ran_to_the_end and not trail.raised_other_error:
            return _Extent.WITH_LIBRARY
        return _Extent.WHOLE_PROJECT

    def _find_code(self, own_file: str, ran: frozenset[str], extent: _Extent) -> _Code:
        """Digest the files that count for a test, and the trails of its modules' imports."""
        plugins = [file for file in self._plugins if _applies_to(Path(file), Path(own_file))]
        # Another folder's conftest may have run, but only for a hook that pytest calls for all.
        modules = self._reachable({own_file, *plugins, *self._preloaded, *(ran - self._plugins)})
        imported = [(file, trail) for file in sorted(modules) for trail in self._at_import[file]]
        counts_library = extent is not _Extent.TEST_CODE or any(t.calls_host for _, t in imported)
        if counts_library and not self._sees_calls:
            modules = self._reachable(modules | self._may_register_with(modules))
        counted = {file for file in modules if counts_library or self._is_test_code(file)}
        counted.update([own_file], *(self._reads[file] for file in modules))
        if extent is _Extent.WHOLE_PROJECT:
            counted |= self._files.whole_project
        parts = sorted({*map(self._files.digest, counted), *(t.traffic for _, t in imported)})
        obstacles = (
            f"{trail.obstacle}, in {self._files.name(file)} outside any test"
            for file, trail in imported
            if trail.obstacle
        )
        return _Code(_digest(parts), next(obstacles, None))

    def _reachable(self, start: set[str]) -> set[str]:
        found, pending = set(start), list(start)
        while pending:
            new = self._imports.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def _may_register_with(self, modules: set[str]) -> set[str]:
        """Find the library modules that import one of `modules`, and so may register callbacks."""
        registries = {file for file in modules if not self._files.is_empty(file)}
        importers = (file for file, imported in self._imports.items() if imported & registries)
        return {file for file in importers if not self._is_test_code(file)}

    def _find_whether_test_code(self, file: str) -> bool:
        if self._is_plainly_test_code(file):
            return True
        importers = (each for each, imported in self._imports.items() if file in imported)
        return all(map(self._is_plainly_test_code, importers)) and self._files.has_a_check(file)

    def _find_whether_plainly_test_code(self, file: str) -> bool:
        is_known = file in self._test_files or file in self._plugins
        return is_known or self._files.is_helper(file, self._test_folders)


def _applies_to(plugin: Path, test_file: Path) -> bool:
    return plugin.name != "conftest.py" or test_file.is_relative_to(plugin.parent)
