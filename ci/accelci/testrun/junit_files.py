"""Keep each phase's JUnit file outside the artifacts, and publish a redacted copy of it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from accelci.records import junit
from accelci.records.artifacts import Artifacts
from accelci.records.model import PhaseResult, Record
from accelci.testrun.handover import Settlement
from accelci_pytest.protocol import Event, Outcome, Repeated, SessionEnded


class JunitFiles:
    def __init__(self, scratch: Path, artifacts: Artifacts) -> None:
        self._scratch, self._artifacts = scratch, artifacts

    def _path(self, phase: PhaseResult) -> Path:
        return self._scratch / f"junit-{phase.name}.xml"

    def keep(self, phase: PhaseResult, written: Path) -> None:
        """Publish pytest's file right away, since the run may be killed before it ends."""
        with contextlib.suppress(FileNotFoundError):
            written.rename(path := self._path(phase))
            self._artifacts.write_junit(path.name, path)

    def finish(self, record: Record, settled: Settlement, events: Sequence[Event]) -> None:
        """Update the JUnit files to agree with the final record."""
        prefix = next((e.junit_prefix for e in events if isinstance(e, SessionEnded)), None)
        restated = settled.restated | {e.id for e in events if isinstance(e, Repeated)}
        for phase in record.phases:
            path, results = self._path(phase), phase.modules + phase.tests
            changed = [
                test
                for test in results
                if test.advice
                or test.id in restated
                or test.outcome.had_stand_ins
                or test.outcome in (Outcome.FLAKY, Outcome.UNCHANGED)
            ]
            gone = settled.gone[phase.name]
            if not junit.is_whole(path):
                junit.write_new(path, results, phase.seconds)
            elif changed or gone:
                junit.amend(path, prefix, gone, changed)
            elif not record.simulated:
                continue
            if record.simulated:
                junit.add_properties(path, record.simulation_facts)
            self._artifacts.write_junit(path.name, path)
