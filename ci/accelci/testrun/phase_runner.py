"""This module runs one phase and its retries, and keeps the record up to date meanwhile."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from accelci import log
from accelci.errors import Unavailable, UsageError
from accelci.records import junit, redaction
from accelci.records.model import PhaseResult, Record
from accelci.records.storage import Recorder
from accelci.testrun import events, pytest_log, pytest_processes
from accelci.testrun.launch import Launcher
from accelci.testrun.planning import PhasePlan
from accelci_pytest import protocol
from accelci_pytest.protocol import Outcome

_PYTEST_USAGE_ERROR = 4
_MIN_SAVE_INTERVAL, _SAVE_TIME_SHARE = 2, 0.02


class PhaseRunner:
    def __init__(self, root: Path, launcher: Launcher, record: Record, recorder: Recorder) -> None:
        self._root, self._launcher, self._record, self._recorder = root, launcher, record, recorder
        self.events: list[protocol.Event] = []

    def with_retries(self, planned: PhasePlan, phase: PhaseResult) -> None:
        if planned.only is not None and not planned.only:
            phase.pytest_exit_code = 0
            return
        self._run(planned, phase, f"{phase.name}-device tests")
        self._retry(planned, phase)

    def _run(self, planned: PhasePlan, phase: PhaseResult, title: str) -> None:
        workers, is_quiet = len(planned.lanes), not self._launcher.plan.is_verbose
        with (
            log.step(f"{title}, {workers} worker{'s' * (workers > 1)}"),
            tempfile.TemporaryDirectory(prefix="accelci-") as scratch,
        ):
            folder, started = Path(scratch), time.time()
            try:
                with _now_and_then(lambda: self._save_so_far(phase, folder, started)):
                    code = pytest_processes.run(self._launcher, planned, folder, is_quiet)
                phase.pytest_exit_code = code
            finally:
                phase.seconds = round(time.time() - started, 3)
                self.events += events.apply(events.read(folder), phase, started, self._root)
                junit.hide_secrets(planned.junit, self._recorder.secrets)
                if (output := folder / pytest_processes.OUTPUT).exists():
                    pytest_log.keep(output, self._recorder.folder, phase, self._recorder.secrets)
        self._recorder.save(self._record)
        for event in self.events:
            if isinstance(event, protocol.EnvironmentProblem):
                raise Unavailable(event.message)
        is_ours = phase.problems or phase.collection_errors
        if phase.pytest_exit_code == _PYTEST_USAGE_ERROR and not is_ours:
            raise UsageError(
                "pytest refused its arguments or configuration; see its message above."
            )

    def _save_so_far(self, phase: PhaseResult, folder: Path, started: float) -> None:
        so_far = PhaseResult(phase.name, phase.lanes, seconds=round(time.time() - started, 3))
        events.apply(events.read(folder), so_far, started, self._root)
        phases = [so_far if each is phase else each for each in self._record.phases]
        self._recorder.save(replace(self._record, phases=phases))

    def _retry(self, planned: PhasePlan, phase: PhaseResult) -> None:
        """Rerun failed tests in new processes. One that then passes is flaky."""
        for attempt in range(1, self._launcher.plan.retries + 1):
            # Such a teardown has judged other tests too, which a retry would leave out.
            shared = {e.id for e in self.events if isinstance(e, protocol.SharedTeardownFailed)}
            failed = {t.id: t for t in phase.tests if t.outcome.is_bad and t.id not in shared}
            if not failed:
                return
            again = PhaseResult(phase.name)
            with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
                retried = planned.for_only(list(failed), Path(scratch, "junit.xml"))
                self._run(retried, again, f"Retry {attempt} of {len(failed)} failed")
            flaky = [
                failed[t.id] for t in again.tests if t.outcome is Outcome.PASSED and t.id in failed
            ]
            for test in flaky:
                test.outcome = Outcome.FLAKY
            junit.mark_flaky(planned.junit, redaction.of_tests(flaky, self._recorder.secrets))
            phase.problems += again.problems
            if len(flaky) == len(failed) and again.pytest_exit_code:
                phase.problems.append(f"pytest exited with {again.pytest_exit_code} in a retry.")


@contextlib.contextmanager
def _now_and_then(action: Callable[[], None]) -> Iterator[None]:
    """Repeat an action beside the block, seldom enough that it takes little of the time."""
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
