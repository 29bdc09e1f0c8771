"""Carrying out a plan, and judging what came of it."""

import json
import os
import shlex
import tempfile
import time
from pathlib import Path
from typing import Any

from accelci import log, process, redact
from accelci.errors import CheckFailed, Unavailable, UsageError
from accelci.record import CompileCheck, Phase, Record, describe_counts
from accelci.testrun import compile_check, events, junit, venv
from accelci.testrun.plan import PhasePlan, Plan

_PYTEST_USAGE_ERROR, _PYTEST_NO_TESTS = 4, 5


class TestsFailed(CheckFailed):
    """The only kind of failure that `allow-failure` excuses."""


def before_test(plan: Plan) -> None:
    for command in plan.before_test:
        with log.step(shlex.join(command)):
            if code := process.run(command, env=plan.env, cwd=plan.cwd):
                raise CheckFailed(f"before-test: `{shlex.join(command)}` exited with {code}.")


def phases(plan: Plan, contents: venv.Contents, record: Record, root: Path) -> None:
    record.phases = [Phase(phase.name, list(map(dict, phase.lanes))) for phase in plan.phases]
    if record.simulated:
        record.compile_check = CompileCheck(_why_no_compile_check(plan, contents), contents.libtpu)
        compile_check.prune(plan.cache_dir / "compile-check")
    run_events: list[dict[str, Any]] = []
    try:
        for planned, phase in zip(plan.phases, record.phases, strict=True):
            workers = len(planned.lanes)
            with (
                log.step(f"{phase.name}-device tests, {workers} worker{'s' * (workers > 1)}"),
                tempfile.TemporaryDirectory(prefix="accelci-") as scratch,
            ):
                folder, started = Path(scratch), time.time()
                try:
                    phase.pytest_exit_code = _run_pytest(plan, planned, contents, folder)
                finally:
                    phase.seconds = round(time.time() - started, 3)
                    run_events += events.apply(folder, phase, started, root)
                    for test in phase.collection_errors + phase.tests:
                        test.message = test.message and redact.known_secrets(test.message, plan.env)
            _stop_if_pointless(phase, run_events)
    finally:
        if record.compile_check:
            compile_check.count(record.compile_check, run_events)
        for planned, phase in zip(plan.phases, record.phases, strict=True):
            junit.ensure(planned.junit, phase)


def _why_no_compile_check(plan: Plan, contents: venv.Contents) -> str | None:
    if not plan.compile_check:
        return "as asked"
    if contents.libtpu is None:
        return "libtpu is not installed; it has wheels for x86-64 Linux only"
    return None


def _run_pytest(plan: Plan, planned: PhasePlan, contents: venv.Contents, folder: Path) -> int:
    hardware = plan.target.hardware
    simulated = hardware.type if hardware.simulated else None
    for_plugin = {
        "phase": planned.name,
        "marker": plan.marker,
        "shard": plan.shard,
        "only": planned.only,
        "lanes": planned.lanes,
        "backend": plan.target.backend,
        "devices": planned.devices,
        "simulated": simulated,
        "test_timeout": plan.test_timeout,
        "origins": contents.origins,
        "in_process": plan.in_process,
        "compile_check": _why_no_compile_check(plan, contents) is None,
        "libtpu": contents.libtpu,
        "compiler": f"{contents.libtpu} {contents.libtpu_build} {contents.packages.get('jaxlib')}",
        "compile_cache": str(plan.cache_dir / "compile-check"),
        "tpu_types": compile_check.tpu_types(simulated) if contents.libtpu else {},
        "folder": str(folder),
    }
    (folder / "plan.json").write_text(json.dumps(for_plugin), encoding="utf-8")
    # The plugin alone: its own folder would bring all of accelci's site-packages along.
    (folder / venv.PLUGIN.name).symlink_to(venv.PLUGIN)
    path = os.pathsep.join(filter(None, [plan.env.get("PYTHONPATH"), str(folder)]))
    argv = list(planned.argv)
    argv.insert(argv.index("-p"), f"--accelci-plan={folder / 'plan.json'}")
    env = {**plan.env, **planned.env, "PYTHONPATH": path}
    return process.run(argv, env=env, cwd=plan.cwd, interactive=plan.in_process)


def _stop_if_pointless(phase: Phase, run_events: list[dict[str, Any]]) -> None:
    for event in run_events:
        if event["event"] == "unusable":
            raise Unavailable(event["message"])
    if phase.pytest_exit_code == _PYTEST_USAGE_ERROR and not (
        phase.problems or phase.collection_errors
    ):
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
    for planned, phase in zip(plan.phases, record.phases, strict=True):
        ran = {part for test in phase.tests for part in (test.id, test.id.partition("::")[0])}
        if absent := [name for name in planned.only or () if name not in ran]:
            raise Unavailable(f"This checkout has no {absent[0]}. Check out the recorded commit.")
    if any(phase.tests_in_all_shards for phase in record.phases):
        return  # One shard may get nothing, or only skipped tests.
    if not counts:
        raise CheckFailed("No tests ran in either phase. Check the paths, -k, -m and test-paths.")
    if set(counts) == {"skipped"}:
        raise CheckFailed("Every test was skipped, so nothing was tested. Pass -rs to see why.")
