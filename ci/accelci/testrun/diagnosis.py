"""Run failed tests again under other conditions, to find out why they failed.

A diagnosis never changes an outcome. It only adds advice to the failure.
"""

import dataclasses
import glob
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from accelci import log
from accelci.account import events
from accelci.account.tally import Tally
from accelci.known_secrets import Secrets
from accelci.records.model import PhaseResult, Record, TestResult
from accelci.testrun import pytest_processes
from accelci.testrun.launch import Launcher
from accelci.testrun.planning import PhasePlan
from accelci_pytest.protocol import (
    AskedAboutDevices,
    Event,
    FailedHoldingChip,
    LevelName,
    MayHaveRounded,
    Outcome,
    SubprocessRan,
)

PRECISION = (
    "It fails only because of the TPU's precision: it passes when products are not rounded to "
    'bfloat16. Pass precision="highest" to the product, run the test under '
    'jax.default_matmul_precision("highest"), or widen its tolerance.'
)
_NOT_PRECISION = (
    "It fails without the TPU's rounding too. The CPU has computed its values, so if it depends on "
    "their last bits, a real TPU may decide otherwise."
)
# What pytest, unittest and a strict `xfail` say when an expected error is not raised.
_ERROR_NEVER_CAME = re.compile(
    r"Failed: DID NOT RAISE|AssertionError: .* not raised\b|\[XPASS\(strict\)\]|Unexpected success"
    r"|Failed: Unexpected success"
)
_COMPILER_WAS_ABSENT = (
    "The TPU's compiler was absent, as this run had no libtpu. If the error that the test expects "
    "comes from Mosaic or XLA, it cannot come at the lowering level."
)
_CHIP_WAS_TAKEN = (
    "Its subprocess started JAX while the test's own process had the chip, which serves one "
    "process at a time. Name the test's file in fresh-process-files, and run no JAX program in "
    "that file before the subprocess."
)
_OUTSIDE_THE_SIMULATION = "Its subprocess ran outside the simulation, where JAX sees a plain CPU."
# What chex and JAX say when a test sets the number of CPU devices after the backend has started.
_SETS_CPU_DEVICES = re.compile(r"set_n_cpu_devices|No \d+ CPUs available|jax_num_cpu_devices")
OWN_DEVICE_COUNT = (
    "accelci sets the number of CPU devices before any test. For another number, simulate a TPU "
    'that has it, as with default-simulation = "v5e-4" or a runner\'s `simulate`. For a CPU run, '
    "set cpu-devices."
)


def advise(launcher: Launcher, record: Record, found: Sequence[Event]) -> None:
    single, multi = launcher.plan.phases
    asked = {event.id for event in found if isinstance(event, AskedAboutDevices)}
    rounded = {event.id for event in found if isinstance(event, MayHaveRounded)}
    launching = {event.id for event in found if isinstance(event, SubprocessRan)}
    holding = {event.id for event in found if isinstance(event, FailedHoldingChip)}
    for planned, phase in zip((single, multi), record.phases, strict=True):
        failed = [test for test in phase.tests if test.outcome.is_bad]
        maybe_rounded = [test for test in failed if test.id in rounded]
        pass_unrounded, need_devices = [], []
        unrounded: dict[str, TestResult] = {}
        if maybe_rounded:
            exact = launcher.without_rounding()
            unrounded = _run_again(exact, planned, maybe_rounded, "without rounding")
            pass_unrounded = _that_passed(maybe_rounded, unrounded)
        if planned is single:
            suspects = [test for test in failed if test.id in asked and test not in pass_unrounded]
            need_devices = passing(launcher, multi, suspects, "with all devices")
        # A control run with nothing changed, since a new process alone may make a test pass.
        flaky = passing(launcher, planned, [*pass_unrounded, *need_devices], "unchanged")
        advice = {
            test.id: _fails_unrounded(test, unrounded.get(test.id))
            for test in maybe_rounded
            if test.is_assertion
        }
        if launcher.plan.target.has_cpu_devices:
            own = (test for test in failed if _SETS_CPU_DEVICES.search(test.message or ""))
            advice |= {test.id: OWN_DEVICE_COUNT for test in own}
        if record.level is LevelName.LOWERING:
            waiting = (test for test in failed if _ERROR_NEVER_CAME.match(test.error))
            advice |= {test.id: _COMPILER_WAS_ABSENT for test in waiting}
        if record.simulated:
            advice |= dict.fromkeys(launching, _OUTSIDE_THE_SIMULATION)
        advice |= {test.id: PRECISION for test in pass_unrounded}
        advice |= {test.id: _more_devices(test) for test in need_devices}
        for test in failed:
            if test.id in launching & holding:
                test.advise(_CHIP_WAS_TAKEN)
            elif test.id in advice and test not in flaky:
                test.advise(advice[test.id])


def _fails_unrounded(test: TestResult, again: TestResult | None) -> str:
    if again and again.file and again.line and again.line != test.line:
        place = f"{Path(again.file).name}:{again.line}"
        return f"Without the TPU's rounding it passes this line, and then fails at {place}."
    return _NOT_PRECISION


def _more_devices(test: TestResult) -> str:
    pattern = json.dumps(glob.escape(test.id), ensure_ascii=False)
    return (
        "It passes with all devices, which only phase two has. Give it the multi-device marker, "
        f"set auto-multi-device = true, or add this to config:\nmulti-device-tests = [{pattern}]"
    )


def passing(
    launcher: Launcher, planned: PhasePlan, tests: Sequence[TestResult], how: str
) -> list[TestResult]:
    """Run the tests again, and return those that pass. `how` ends the step's title."""
    return _that_passed(tests, _run_again(launcher, planned, tests, how))


def _that_passed(tests: Sequence[TestResult], again: Mapping[str, TestResult]) -> list[TestResult]:
    return [t for t in tests if t.id in again and again[t.id].outcome is Outcome.PASSED]


def _run_again(
    launcher: Launcher, planned: PhasePlan, tests: Sequence[TestResult], how: str
) -> dict[str, TestResult]:
    if not tests:
        return {}
    result = PhaseResult(planned.name)
    with (
        log.step(f"Find the cause: {len(tests)} of the failed tests again, {how}"),
        tempfile.TemporaryDirectory(prefix="accelci-") as scratch,
    ):
        folder = Path(scratch)
        again = planned.for_only([test.id for test in tests])
        # pytest's own cache must go on listing these tests as failed.
        again = dataclasses.replace(
            again, options=(*again.options, "-o", f"cache_dir={folder / 'cache'}")
        )
        pytest_processes.run(launcher, again, folder, is_quiet=True)
        Tally(result, 0, launcher.plan.cwd, Secrets([])).add(events.read(folder))
    return {test.id: test for test in result.tests}
