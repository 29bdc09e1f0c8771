"""Run a phase's pytests: one for the shared workers, and one for each file that needs its own.

They take turns on the chips, and each one's subprocesses are ended before the next begins.
"""

import contextlib
import os
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from accelci import log, process
from accelci.account import events, exit_codes
from accelci.account.tally import PytestEnding
from accelci.records import junit
from accelci.testrun.launch import HAS_REAPER, Launcher, PytestCommand
from accelci.testrun.overseer import Overseer
from accelci.testrun.planning import PhasePlan
from accelci.testrun.progress import Progress
from accelci_pytest import protocol
from accelci_pytest.protocol import FilesSetAside, Handover

OUTPUT, JUNIT = "output.txt", "junit.xml"
_POLL_SECONDS = 0.02


def run(launcher: Launcher, phase: PhasePlan, folder: Path, is_quiet: bool) -> list[PytestEnding]:
    """Write the events and the JUNIT file into `folder`, and if `is_quiet` the OUTPUT file too."""
    events.begin(folder)
    pytests = _Pytests(launcher, phase, folder, is_quiet)
    with log.progress(Progress(folder).describe, beside_output=not is_quiet):
        try:
            if (takeover := phase.takeover) is None:
                pytests.run_shared(Handover())
                if launcher.plan.fresh_paths:
                    found = (e for e in events.read(folder) if isinstance(e, FilesSetAside))
                    pytests.run_files(next(found, None), {})
            else:
                if takeover.set_aside:
                    events.add(folder, takeover.set_aside)
                pytests.run_files(takeover.set_aside, takeover.of_files)
                if takeover.shared:  # Last, so that it checks the coverage of all the pytests.
                    pytests.run_shared(takeover.shared)
        finally:
            junit.join(pytests.junits, folder / JUNIT)
    return pytests.endings


class _RunningPytest(NamedTuple):
    command: PytestCommand
    child: subprocess.Popen[bytes]
    overseer: Overseer

    def ending(self, code: int) -> PytestEnding:
        return PytestEnding(code, self.command.fresh_file, self.overseer.hang)


class _FileRun(NamedTuple):
    pytest: _RunningPytest
    cleanup: contextlib.ExitStack  # Closing it ends the process, and passes its output on.


class _Pytests:
    def __init__(self, launcher: Launcher, phase: PhasePlan, folder: Path, is_quiet: bool) -> None:
        self._launcher, self._phase, self._folder = launcher, phase, folder
        self._is_quiet = is_quiet
        self._events = events.Follower(folder)
        self._failed: set[str] = set()
        self._has_environment_problem = False
        self.endings: list[PytestEnding] = []
        self.junits: list[Path] = []

    def run_shared(self, handover: Handover) -> None:
        self._run(self._launcher.command(self._phase, self._folder, handover))

    @contextlib.contextmanager
    def _started(
        self, command: PytestCommand, output: IO[bytes] | None
    ) -> Iterator[_RunningPytest]:
        plan = self._launcher.plan
        self.junits.append(command.junit)
        has_input = plan.in_process and output is None
        # Someone may be sitting at a breakpoint.
        is_attended = has_input and (plan.is_debugging or os.isatty(0))
        with process.started(
            command.argv,
            env=command.env,
            cwd=plan.cwd,
            stdin=None if has_input else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            guarded=not HAS_REAPER,
        ) as child:
            overseer = Overseer(child, str(command.folder), 0 if is_attended else plan.test_timeout)
            with overseer.watching():
                yield _RunningPytest(command, child, overseer)

    def _run(self, command: PytestCommand) -> None:
        with contextlib.ExitStack() as stack:
            log_file = self._folder / OUTPUT
            output = stack.enter_context(log_file.open("ab")) if self._is_quiet else None
            pytest = stack.enter_context(self._started(command, output))
            is_interactive = self._launcher.plan.in_process and not self._is_quiet
            self.endings.append(pytest.ending(process.wait(pytest.child, is_interactive)))

    def run_files(self, set_aside: FilesSetAside | None, handovers: Mapping[str, Handover]) -> None:
        if set_aside is None:
            return
        waiting, lanes = deque(set_aside.files), self._free_lanes(set_aside)
        running: dict[int, _FileRun] = {}
        with contextlib.ExitStack() as cleanups:
            try:
                while waiting or running:
                    if self._must_stop(set_aside.max_failures):
                        waiting.clear()
                    if not waiting or (lane := _first_idle(lanes, running)) is None:
                        self._collect_ended(running)
                        continue
                    file = waiting.popleft()
                    command = self._launcher.command_for_file(
                        self._phase, self._folder, handovers.get(file, Handover()), file, lane
                    )
                    if len(lanes) == 1:  # With one lane, output can be shown as it comes.
                        self._show(_heading(file))
                        self._run(command)
                    else:
                        cleanup = cleanups.enter_context(contextlib.ExitStack())
                        running[lane] = self._start(file, command, cleanup)
            finally:
                process.end_together([each.pytest.child for each in running.values()])

    def _free_lanes(self, set_aside: FilesSetAside) -> list[int]:
        """List the lanes on which files may run at the same time."""
        lanes = self._phase.lanes
        if set_aside.measures_coverage:  # Each pytest rewrites the same coverage data file.
            return [0]
        if self._launcher.plan.target.has_cpu_devices:
            return list(range(len(lanes)))
        return [n for n, lane in enumerate(lanes) if lane not in lanes[:n]]  # Some share a GPU.

    def _must_stop(self, max_failures: int) -> bool:
        for event in self._events.new():
            self._has_environment_problem |= isinstance(event, protocol.EnvironmentProblem)
            if isinstance(event, protocol.StageEnded) and event.outcome and event.outcome.is_bad:
                self._failed.add(event.id)
            elif isinstance(event, protocol.Repeated):
                self._failed.discard(event.id)
        codes = [ending.code for ending in self.endings]
        is_misused = exit_codes.USAGE_ERROR in codes and not self._failed
        return self._has_environment_problem or is_misused or 0 < max_failures <= len(self._failed)

    def _start(self, file: str, command: PytestCommand, cleanup: contextlib.ExitStack) -> _FileRun:
        output = cleanup.enter_context((path := command.folder / OUTPUT).open("wb"))
        cleanup.callback(lambda: self._show(_heading(file) + path.read_bytes()))
        return _FileRun(cleanup.enter_context(self._started(command, output)), cleanup)

    def _collect_ended(self, running: dict[int, _FileRun]) -> None:
        time.sleep(_POLL_SECONDS)
        for lane, each in list(running.items()):
            if (code := each.pytest.child.poll()) is not None:
                self.endings.append(each.pytest.ending(code))
                running.pop(lane).cleanup.close()

    def _show(self, output: bytes) -> None:
        if self._is_quiet:
            with (self._folder / OUTPUT).open("ab") as file:
                file.write(output)
        else:
            log.verbatim(output.decode(errors="replace").removesuffix("\n"))


def _first_idle(lanes: Sequence[int], running: Mapping[int, _FileRun]) -> int | None:
    return next((lane for lane in lanes if lane not in running), None)


def _heading(file: str) -> bytes:
    return log.plain(f"\nA fresh process for {file}\n").encode(errors="backslashreplace")
