"""Carrying out a plan, and judging what came of it."""

import json
import os
import shlex
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from accelci import log, process
from accelci.errors import CheckFailed, Unavailable, UsageError
from accelci.record import Phase, Record, describe_counts
from accelci.testrun import events, junit, venv
from accelci.testrun.plan import PhasePlan, Plan

_PYTEST_USAGE_ERROR, _PYTEST_NO_TESTS = 4, 5


class TestsFailed(CheckFailed):
    """The only kind of failure that `allow-failure` excuses."""


def before_test(plan: Plan) -> None:
    for command in plan.before_test:
        with log.step(shlex.join(command)):
            if code := process.run(command, env=plan.env, cwd=plan.cwd):
                raise CheckFailed(f"before-test: `{shlex.join(command)}` exited with {code}.")


def phases(plan: Plan, origins: Mapping[str, str], record: Record, root: Path) -> None:
    record.phases = [Phase(phase.name, list(map(dict, phase.lanes))) for phase in plan.phases]
    try:
        for planned, phase in zip(plan.phases, record.phases, strict=True):
            workers = len(planned.lanes)
            with log.step(f"{phase.name}-device tests, {workers} worker{'s' * (workers > 1)}"):
                _run_phase(plan, planned, origins, phase, root)
    finally:
        for planned, phase in zip(plan.phases, record.phases, strict=True):
            junit.ensure(planned.junit, phase)


def _run_phase(
    plan: Plan, planned: PhasePlan, origins: Mapping[str, str], phase: Phase, root: Path
) -> None:
    hardware = plan.target.hardware
    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
        folder = Path(scratch)
        for_plugin = {
            "phase": planned.name,
            "marker": plan.marker,
            "lanes": planned.lanes,
            "backend": plan.target.backend,
            "devices": planned.devices,
            "simulated": hardware.type if hardware.simulated else None,
            "test_timeout": plan.test_timeout,
            "origins": origins,
            "folder": scratch,
        }
        (folder / "plan.json").write_text(json.dumps(for_plugin), encoding="utf-8")
        # The plugin alone: its own folder would bring all of accelci's site-packages along.
        (folder / venv.PLUGIN.name).symlink_to(venv.PLUGIN)
        path = os.pathsep.join(filter(None, [plan.env.get("PYTHONPATH"), scratch]))
        argv = list(planned.argv)
        argv.insert(argv.index("-p"), f"--accelci-plan={folder / 'plan.json'}")
        env = {**plan.env, **planned.env, "PYTHONPATH": path}
        started = time.time()
        try:
            code = process.run(argv, env=env, cwd=plan.cwd, interactive=plan.interactive)
            phase.pytest_exit_code = code
        finally:
            phase.seconds = round(time.time() - started, 3)
            unusable = events.apply(folder, phase, started, root)
    if unusable:
        raise Unavailable(unusable[0])
    if code == _PYTEST_USAGE_ERROR and not (phase.problems or phase.collection_errors):
        raise UsageError(
            "pytest refused its arguments or its configuration; see its message above."
        )


def judge(plan: Plan, record: Record) -> None:
    counts = record.counts
    if record.failures:
        raise TestsFailed(f"Tests failed: {describe_counts(counts)}.")
    for phase in record.phases:
        if phase.problems:
            raise TestsFailed(phase.problems[0])
        if phase.pytest_exit_code not in (0, _PYTEST_NO_TESTS):
            raise TestsFailed(f"pytest exited with {phase.pytest_exit_code} in phase {phase.name}.")
    if plan.only_lists:
        return
    if counts["not run"] or counts["unfinished"]:
        raise CheckFailed(f"pytest stopped without running every test: {describe_counts(counts)}.")
    if not counts:
        raise CheckFailed("No tests ran in either phase. Check the paths, -k, -m and test-paths.")
    if set(counts) == {"skipped"}:
        raise CheckFailed("Every test was skipped, so nothing was tested. Pass -rs to see why.")
