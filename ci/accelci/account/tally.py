"""Give each collected test one outcome, and find the exit codes that those do not explain."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from accelci import terminal_text
from accelci.account import exit_codes
from accelci.account.events import failed_shared_teardowns
from accelci.known_secrets import Secrets
from accelci.records.model import PhaseResult, TestResult
from accelci_pytest import protocol
from accelci_pytest.protocol import Event, Outcome

MAX_MESSAGE_LENGTH, _MAX_REASON_LENGTH = 4000, 200
# A test has a report for each stage and subtest. The outcome that is listed last here wins.
_SEVERITY = (
    Outcome.UNFINISHED,
    Outcome.UNCHANGED,
    Outcome.PASSED,
    Outcome.XPASSED,
    Outcome.SKIPPED,
    Outcome.XFAILED,
    Outcome.COMPILED_ONLY,
    Outcome.LOWERED_ONLY,
    Outcome.ERROR,
    Outcome.FAILED,
)


class PytestEnding(NamedTuple):
    """How the main process of one pytest ended."""

    code: int  # A negative code means a signal.
    fresh_file: str | None = None
    hang: str | None = None  # Where it hung, if it was killed at its deadline.


class DueTests:
    """The tests that a phase's pytests have collected, and the files that are yet to start."""

    def __init__(self) -> None:
        self.ids: dict[str, None] = {}  # An ordered set.
        self._of_files: dict[str, int] = {}
        self._set_aside: set[str] = set()

    def note(self, event: protocol.Collected | protocol.FilesSetAside) -> None:
        if isinstance(event, protocol.FilesSetAside):
            self._set_aside.update(event.files)
            return
        self.ids.update(dict.fromkeys(event.tests))
        if event.fresh_file:
            self._of_files[event.fresh_file] = len(event.tests)

    @property
    def unstarted_files(self) -> list[str]:
        """List the files whose fresh process has not collected yet. Each counts as one test."""
        return sorted(self._set_aside - self._of_files.keys())

    @property
    def in_fresh_files(self) -> int:
        return sum(self._of_files.values()) + len(self.unstarted_files)


class Tally:
    """Fill in a phase from its events. Their text is redacted here, before it is shortened."""

    def __init__(self, phase: PhaseResult, started: float, root: Path, secrets: Secrets) -> None:
        self._phase, self._started, self._root, self._secrets = phase, started, root, secrets
        self._tests: dict[str, TestResult] = {}
        self._due = DueTests()
        self._sessions: dict[str | None, int] = {}  # pytest's exit status, by fresh file.
        self._before_rerun: dict[str, Outcome] = {}
        self.others: list[Event] = []  # The events that concern the whole run.

    def add(self, events: Iterable[Event]) -> None:
        phase = self._phase
        for event in events:
            match event:
                case protocol.StageEnded():
                    self._add_stage(event)
                case protocol.Repeated():
                    self._begin_rerun(event)
                    self.others.append(event)
                case protocol.Collected():
                    self._due.note(event)
                case protocol.LeftUnchanged():
                    self._leave_out(event.tests)
                case protocol.FilesSetAside():
                    self._due.note(event)
                    self.others.append(event)
                case protocol.SessionEnded():
                    self._sessions[event.fresh_file] = event.status
                    self.others.append(event)
                case protocol.ShardsSplit():
                    phase.split, phase.tests_in_all_shards = event.fingerprint, event.total
                case protocol.Backend():
                    phase.backend = event
                case protocol.SuiteProblem():
                    self._add_problem(event.message)
                case _:
                    self.others.append(event)
        phase.collected = len(phase.tests) + len(self._without_outcome())

    def close(self, endings: Sequence[PytestEnding], only_lists: bool = False) -> None:
        """Finalize the phase after every pytest has exited. If interrupted, it has no `endings`."""
        phase = self._phase
        shared = failed_shared_teardowns(self.others)
        for name, failure in self._before_rerun.items():
            if (test := self._tests.get(name)) and not test.outcome.is_bad:
                is_flaky = test.outcome in (Outcome.PASSED, Outcome.XPASSED) and name not in shared
                test.outcome = Outcome.FLAKY if is_flaky else failure
                test.skip_reason = None
        phase.not_run = self._without_outcome()
        if phase.tests_in_all_shards is not None:
            phase.tests_in_all_shards += self._due.in_fresh_files
        codes = [self._judge(ending, only_lists) for ending in endings]
        phase.pytest_exit_code = max(codes, key=exit_codes.severity, default=None)

    def _judge(self, ending: PytestEnding, only_lists: bool) -> int:
        """Add a problem if failed tests do not explain the ending. Return the code to record."""
        code, status = ending.code, self._sessions.get(ending.fresh_file)
        pytest = f"pytest for {ending.fresh_file}" if ending.fresh_file else "pytest"
        has_failures = any(test.outcome.is_bad for test in self._tests.values())
        if ending.hang is not None:
            self._add_problem(
                f"{pytest} hung, or needs more than test-timeout.\n{ending.hang}".strip()
            )
            return exit_codes.FAILED
        if code in exit_codes.NOT_FAILED and status is None and not only_lists:
            self._add_problem(f"{pytest} exited with {code} before its session had ended.")
        elif status and code in (*exit_codes.NOT_FAILED, protocol.ONLY_TESTS_FAILED):
            code = status  # A conftest must not turn a failed session into a pass.
            if code in exit_codes.FOR_FAILED_TESTS and not has_failures:
                self._add_problem(f"{pytest} exited with {code}, though no test has failed.")
        elif code in exit_codes.FOR_FAILED_TESTS:
            self._add_problem(f"{pytest} exited with {code} for a reason other than a failed test.")
        return code

    def _add_problem(self, problem: str) -> None:
        if problem not in self._phase.problems:  # Several workers may report it.
            self._phase.problems.append(problem)

    def _without_outcome(self) -> list[str]:
        tests = [name for name in self._due.ids if name not in self._tests]
        return tests + self._due.unstarted_files

    def _leave_out(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._tests:  # Every worker reports the same names.
                self._tests[name] = TestResult(name, Outcome.UNCHANGED, worker="")
                self._phase.tests.append(self._tests[name])

    def _begin_rerun(self, event: protocol.Repeated) -> None:
        test = self._tests.get(event.id)
        if test is None:  # The rerun plugin did not report the failed attempt.
            test = self._tests[event.id] = TestResult(event.id)
            self._phase.tests.append(test)
        self._before_rerun[event.id] = test.outcome if test.outcome.is_bad else Outcome.FAILED
        test.outcome = Outcome.UNFINISHED
        test.message = test.message or self._text(event.failure or "")[:MAX_MESSAGE_LENGTH]

    def _text(self, text: str) -> str:
        return self._secrets.hide(terminal_text.without_colour(text)).replace("\0", "\\0")

    def _add_stage(self, stage: protocol.StageEnded) -> None:
        if (test := self._tests.get(stage.id)) is None:
            start = round(stage.start - self._started, 3)
            test = TestResult(stage.id, start=start, worker=stage.worker, lane=stage.lane)
            self._tests[stage.id] = test
            self._list_for(stage).append(test)
        test.seconds = round(test.seconds + stage.seconds, 4)
        test.setup_seconds += round(stage.setup_seconds, 4)
        if not stage.outcome or _SEVERITY.index(stage.outcome) <= _SEVERITY.index(test.outcome):
            return
        reason = stage.skip_reason and self._text(stage.skip_reason).partition("\n")[0]
        test.outcome, test.skip_reason = stage.outcome, reason and reason[:_MAX_REASON_LENGTH]
        if details := stage.details:
            root = self._root
            limit = None if details.keep_whole else MAX_MESSAGE_LENGTH
            test.message = self._text(details.message)[:limit]
            test.file, test.line = os.path.relpath(details.file, root), details.line
            test.frames = [(os.path.relpath(file, root), line) for file, line in details.frames]

    def _list_for(self, stage: protocol.StageEnded) -> list[TestResult]:
        phase = self._phase
        if not stage.is_collection:
            return phase.tests
        return phase.collection_errors if stage.outcome is Outcome.ERROR else phase.skipped_modules
