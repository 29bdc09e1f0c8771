"""Record what each test, shared fixture and module has sent to the device."""

import hashlib
import importlib
import sys
from collections import defaultdict
from typing import Any

from accelci_pytest.imports import is_importing
from accelci_pytest.protocol import TrailSummary
from accelci_pytest.simulation.fingerprints.project_files import ProjectFiles, callers, module_name

# Empty unless some thread is importing, which saves a walk up the stack for each program.
_IMPORT_LOCKS: Any = vars(importlib._bootstrap)["_module_locks"]
_CACHED_CALLS = "accelci_pytest.simulation.fingerprints.cached_calls"
_PROOF = "accelci_pytest.simulation.proof"


class Trail:
    """A running digest of the programs and values of one test, fixture, cached call or import."""

    def __init__(self) -> None:
        self.traffic = hashlib.sha256()
        self.has_traffic = False
        self.files: set[str] = set()  # The modules whose functions it ran.
        self.shared: set[Trail] = set()  # The trails of its shared fixtures and cached calls.
        self.obstacle: str | None = None  # Why no fingerprint can stand for it.
        self.calls_host = False  # A program calls Python, which may send it any values.
        # The remaining fields are set only for a test.
        self.own_file: str | None = None
        self.failed_at: list[tuple[str, int]] = []
        self.raised_other_error = False

    @property
    def is_blank(self) -> bool:
        return not (self.has_traffic or self.shared or self.obstacle)

    def give_up(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def _all_shared(self) -> set["Trail"]:
        found, pending = set[Trail](), [self]
        while pending:
            new = pending.pop().shared - found
            found |= new
            pending += new
        return found

    def summary(self) -> TrailSummary:
        shared = self._all_shared()
        # The order of shared work depends on earlier tests, so its digests are sorted.
        digests = [self.traffic.digest(), *sorted({each.traffic.digest() for each in shared})]
        obstacles = filter(None, (each.obstacle for each in shared))
        return TrailSummary(
            traffic=hashlib.sha256(b"".join(digests)).hexdigest(),
            own_file=self.own_file,
            files=sorted(self.files.union(*(each.files for each in shared))),
            obstacle=self.obstacle or min(obstacles, default=None),
            calls_host=any(each.calls_host for each in (self, *shared)),
            failed_at=self.failed_at,
            raised_other_error=self.raised_other_error,
        )


class Trails:
    def __init__(self, project: ProjectFiles) -> None:
        self._project = project
        self.open: list[Trail] = []  # The running test's, and then those of its shared work.
        self.of_modules: dict[str, Trail] = defaultdict(Trail)

    def current(self) -> Trail:
        """Return the trail that the running code adds to.

        An import has a trail of its own, since any test may be the first to import a module.
        """
        if self.open and not _IMPORT_LOCKS:
            return self.open[-1]
        outermost = None
        for frame in callers(sys._getframe()):
            if frame.f_code.co_name == "first_call" and module_name(frame) == _CACHED_CALLS:
                break  # A cached call has its own trail, even within an import.
            if module_name(frame) == _PROOF:
                outermost = None  # A proof's programs do not count for the project's frames.
                break
            file = self._project.of_frame(frame)
            if is_importing(frame):
                return self.of_modules[file] if file else Trail()
            outermost = file or outermost
        if self.open:
            return self.open[-1]
        return self.of_modules[outermost] if outermost else Trail()  # As in a conftest's hook.
