"""Run one phase and its retries, and keep the record up to date meanwhile."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from accelci import log
from accelci.account import events, exit_codes, retries
from accelci.account.tally import PytestEnding, Tally
from accelci.errors import Unavailable, UsageError
from accelci.records.artifacts import Artifacts
from accelci.records.model import PhaseResult, Record
from accelci.testrun import pytest_log, pytest_processes
from accelci.testrun.junit_files import JunitFiles
from accelci.testrun.launch import Launcher
from accelci.testrun.planning import PhasePlan
from accelci_pytest import protocol

_MIN_SAVE_INTERVAL, _SAVE_TIME_SHARE = 2, 0.02


class PhaseRunner:
    def __init__(
        self,
        root: Path,
        launcher: Launcher,
        record: Record,
        artifacts: Artifacts,
        junits: JunitFiles,
    ) -> None:
        self._root, self._launcher, self._record = root, launcher, record
        self._artifacts, self._junits = artifacts, junits
        self._shown: set[str] = set()
        self.events: list[protocol.Event] = []

    def with_retries(self, planned: PhasePlan, phase: PhaseResult) -> None:
        if planned.only is not None and not planned.only:
            phase.pytest_exit_code = 0
            return
        self._run(planned, phase, f"{phase.name}-device tests", is_retry=False)
        for attempt in range(1, self._launcher.plan.retries + 1):
            if failed := retries.candidates(phase, self.events):
                again, title = PhaseResult(phase.name), f"Retry {attempt} of {len(failed)} failed"
                self._run(planned.for_only(failed), again, title, is_retry=True)
                retries.merge(phase, again)

    def _run(self, planned: PhasePlan, phase: PhaseResult, title: str, is_retry: bool) -> None:
        plan = self._launcher.plan
        with (
            log.step(f"{title}, {_describe_processes(planned)}"),
            tempfile.TemporaryDirectory(prefix="accelci-") as scratch,
        ):
            folder, started, endings = Path(scratch), time.time(), list[PytestEnding]()
            try:
                with _periodically(lambda: self._save_so_far(phase, folder, started)):
                    is_quiet = not plan.is_verbose
                    endings = pytest_processes.run(self._launcher, planned, folder, is_quiet)
            finally:
                phase.seconds = round(time.time() - started, 3)
                tally = self._tally(phase, folder, started)
                tally.close(endings, plan.only_lists)
                self.events += tally.others
                if not is_retry:
                    self._junits.keep(phase, folder / pytest_processes.JUNIT)
                if (output := folder / pytest_processes.OUTPUT).exists():
                    self._show_once(pytest_log.keep(output, self._artifacts, phase))
            self._artifacts.save(self._record)
            _require_disk_space(folder, phase)
        for event in self.events:
            if isinstance(event, protocol.EnvironmentProblem):
                raise Unavailable(event.message)
        has_other_cause = phase.problems or phase.collection_errors
        if phase.pytest_exit_code == exit_codes.USAGE_ERROR and not has_other_cause:
            raise UsageError(
                "pytest refused its arguments or configuration; see its message above."
            )

    def _show_once(self, output: str) -> None:
        if output and output not in self._shown:  # A broken conftest fails both phases alike.
            self._shown.add(output)
            log.info(output)

    def _tally(self, phase: PhaseResult, folder: Path, started: float) -> Tally:
        tally = Tally(phase, started, self._root, self._artifacts.secrets)
        tally.add(events.read(folder))
        return tally

    def _save_so_far(self, phase: PhaseResult, folder: Path, started: float) -> None:
        so_far = PhaseResult(phase.name, phase.lanes, seconds=round(time.time() - started, 3))
        self._tally(so_far, folder, started)
        phases = [so_far if each is phase else each for each in self._record.phases]
        self._artifacts.save(replace(self._record, phases=phases))


def _describe_processes(planned: PhasePlan) -> str:
    if planned.hosts > 1:
        return f"{planned.hosts} hosts"
    workers = len(planned.lanes)
    return f"{workers} workers" if workers > 1 else f"{workers} worker"


def _require_disk_space(folder: Path, phase: PhaseResult) -> None:
    # A full disk loses results, and makes pytest fail for reasons unrelated to the tests.
    has_passed = phase.pytest_exit_code in exit_codes.NOT_FAILED and not phase.problems
    if events.any_lost(folder) or (not has_passed and events.is_disk_full(folder)):
        raise Unavailable(
            f"The results cannot be trusted: the disk of {folder.parent} is or was full, or a "
            "test has emptied that folder. Free some space, or set TMPDIR."
        )


@contextlib.contextmanager
def _periodically(action: Callable[[], None]) -> Iterator[None]:
    """Repeat an action in a thread while the block runs. A slow action is repeated less often."""
    is_over = threading.Event()

    def repeat() -> None:
        seconds = 0.0
        while not is_over.wait(max(_MIN_SAVE_INTERVAL, seconds / _SAVE_TIME_SHARE)):
            start = time.monotonic()
            with contextlib.suppress(OSError):  # The run's last save reports a full disk.
                action()
            seconds = time.monotonic() - start

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
