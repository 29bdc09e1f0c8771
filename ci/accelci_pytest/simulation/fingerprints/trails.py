"""Keep what each test, shared fixture and module has sent to the device."""

import hashlib
import importlib
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from accelci_pytest.imports import is_importing
from accelci_pytest.protocol import TrailSummary
from accelci_pytest.simulation.fingerprints.project_files import ProjectFiles, callers

# It is empty unless some thread is importing, which saves a walk up the stack for each program.
_IMPORT_LOCKS: Any = vars(importlib._bootstrap)["_module_locks"]


class Trail:
    def __init__(self) -> None:
        self.traffic = hashlib.sha256()
        self.own_file: str | None = None  # Only a test has one.
        self.files: set[str] = set()  # The modules that it ran.
        self.fixtures: list[Trail] = []  # The shared fixtures that it used.
        self.obstacle: str | None = None  # Why no fingerprint can stand for it.
        self.calls_host = False  # A program calls Python, which may send it any values.

    def block(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def _with_fixtures(self) -> Iterator["Trail"]:
        yield self
        for fixture in self.fixtures:
            yield from fixture._with_fixtures()

    def summary(self) -> TrailSummary:
        trails = list(dict.fromkeys(self._with_fixtures()))
        # A test finds its fixtures set up in whichever order earlier tests have asked for them.
        digests = [self.traffic.digest(), *sorted(each.traffic.digest() for each in trails[1:])]
        return TrailSummary(
            traffic=hashlib.sha256(b"".join(digests)).hexdigest(),
            own_file=self.own_file,
            files=sorted(set[str]().union(*(each.files for each in trails))),
            obstacle=next((each.obstacle for each in trails if each.obstacle), None),
            calls_host=any(each.calls_host for each in trails),
        )


class Trails:
    def __init__(self, project: ProjectFiles) -> None:
        self._project = project
        self.open: list[Trail] = []  # The running test's, and then those of nested fixtures.
        self.of_modules: dict[str, Trail] = defaultdict(Trail)

    def current(self) -> Trail:
        """Which test imports a module first is luck, so an import has a trail of its own."""
        if self.open and not _IMPORT_LOCKS:
            return self.open[-1]
        outermost = None
        for frame in callers(sys._getframe()):
            file = self._project.of_frame(frame)
            if is_importing(frame):
                return self.of_modules[file] if file else Trail()
            outermost = file or outermost
        if self.open:
            return self.open[-1]
        return self.of_modules[outermost] if outermost else Trail()  # A conftest's hook runs.
