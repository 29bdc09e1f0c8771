"""Failing the test that used a program which the TPU's compiler rejects."""

import fnmatch
import linecache
import os
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from accelci_pytest.protocol import CheckSwitchedOff, PluginPlan, ProgramJudged, ProgramStatus
from accelci_pytest.simulation import jax_internals, proof
from accelci_pytest.simulation.programs import ON_CPU, Place, Program, Programs

MARKER = "no_compile_check"
_MAX_SHOWN = 3
_MAX_MESSAGE_LENGTH = 3000
_REJECTION = pytest.StashKey[tuple[str, Place | None]]()


class CompileCheck:
    """Verdicts are asked for between a test's stages, where the test cannot see the wait."""

    def __init__(self, plan: PluginPlan, exempt: Sequence[str], programs: Programs) -> None:
        self._plan = plan
        self._exempt = exempt
        self._programs = programs
        self._proved = False
        self._counted: set[tuple[str, str]] = set()
        self._of_fixtures: dict[str, dict[Program, Place | None]] = {}
        self._must_forget = False

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        self._look_again()
        report = yield
        if (rejection := self._settle(self._is_exempt(collector))) and report.passed:
            report.outcome, report.longrepr, report.result = "failed", rejection[0], []
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if session.items:
            self._prove()

    def _is_exempt(self, node: pytest.Item | pytest.Collector) -> bool:
        is_named = any(fnmatch.fnmatchcase(node.nodeid, glob) for glob in self._exempt)
        return is_named or node.get_closest_marker(MARKER) is not None

    def _prove(self) -> None:
        if not self._proved:
            self._proved = True
            proof.prove(self._programs)
            if self._programs.off:
                self._plan.emit(CheckSwitchedOff(self._programs.off))

    def _look_again(self) -> None:
        """JAX runs a known program from C++, unseen. That is fine only for one that passed."""
        if self._must_forget and not self._programs.off:
            jax_internals.forget_fast_paths()
        self._must_forget = False

    def _stage(self, item: pytest.Item) -> Generator[None, object, object]:
        exempt = self._programs.is_exempt = self._is_exempt(item)
        try:
            result = yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
            if rejection := self._settle(exempt):
                if isinstance(error, pytest.skip.Exception):  # A TPU would not have got that far.
                    self._fail(item, *rejection)
                item.add_report_section("call", "TPU compile check", rejection[0])
            raise
        if rejection := self._settle(exempt):
            self._fail(item, *rejection)
        return result

    def _fail(self, item: pytest.Item, message: str, place: Place | None) -> None:
        item.stash[_REJECTION] = message, place
        raise pytest.fail.Exception(message, pytrace=False) from None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        self._look_again()
        # On a TPU, every user of a shared fixture would get that fixture's error.
        for name in self._of_fixtures.keys() & set(getattr(item, "fixturenames", ())):
            self._programs.put_back(self._of_fixtures[name])
        return (yield from self._stage(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        earlier = self._programs.take_used()
        try:
            return (yield)
        finally:
            own = self._of_fixtures[fixturedef.argname] = self._programs.take_used()
            self._programs.put_back(earlier | own)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._of_fixtures.pop(fixturedef.argname, None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        return (yield from self._stage(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        return (yield from self._stage(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if rejection := item.stash.get(_REJECTION, None):
            del item.stash[_REJECTION]
            report.accelci_place = rejection[1]
            if report.skipped and not hasattr(
                report, "wasxfail"
            ):  # unittest's skip beat our failure.
                report.outcome, report.longrepr = "failed", rejection[0]
        return report

    def _settle(self, exempt: bool) -> tuple[str, Place | None] | None:
        """Judge what ran since the last call, and return the rejections' text and first place."""
        used, self._programs.is_exempt = self._programs.take_used(), False
        if used:
            self._prove()
        rejected = []
        for program, place in used.items():
            if self._programs.off and program.message != ON_CPU:
                self._count(program, ProgramStatus.NOT_CHECKED, "the check is off")
            elif exempt and program.status in (None, ProgramStatus.REJECTED):
                self._count(
                    program,
                    ProgramStatus.NOT_CHECKED,
                    f"exempted by the {MARKER} marker or in config",
                )
                self._must_forget = True
            else:
                self._programs.decide(program)
                self._count(program, program.status or ProgramStatus.NOT_CHECKED, program.message)
                if program.status == ProgramStatus.REJECTED:
                    rejected.append((program, place))
                    self._must_forget = True
        if not rejected:
            return None
        texts = [self._describe(*pair) for pair in rejected[:_MAX_SHOWN]]
        if len(rejected) > _MAX_SHOWN:
            texts.append(f"And {len(rejected) - _MAX_SHOWN} more programs.")
        texts.append(f"If this is not meant for a TPU, mark the test with @pytest.mark.{MARKER}.")
        return "\n\n".join(texts), rejected[0][0].written_at or rejected[0][1]

    def _count(self, program: Program, status: ProgramStatus, reason: str) -> None:
        if (program.key, status) not in self._counted:
            self._counted.add((program.key, status))
            reason = reason.strip().partition("\n")[0][:200]
            self._plan.emit(
                ProgramJudged(program.key, status, reason, program.stored, program.compiler_failed)
            )

    def _describe(self, program: Program, run_at: Place | None) -> str:
        first, _, rest = program.message.strip()[:_MAX_MESSAGE_LENGTH].partition("\n")
        lines = [f"{self._programs.title} rejects {program.name}: {first}"]
        for file, line in dict.fromkeys(filter(None, [program.written_at, run_at])):
            lines.append(
                f"  {os.path.relpath(file)}:{line}: {linecache.getline(file, line).strip()}"
            )
        return "\n".join([*lines, rest]).strip()
