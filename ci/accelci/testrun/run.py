"""Carrying out a plan: the phases, and their retries."""

import tempfile
import time
from pathlib import Path
from typing import Any

from accelci import config, files, log, redact
from accelci.errors import Unavailable, UsageError
from accelci.record import BAD_OUTCOMES, CompileCheck, Phase, Record
from accelci.testrun import caches, compile_check, events, junit, sizes, timeline, timings, venv
from accelci.testrun.launch import Launcher
from accelci.testrun.plan import PhasePlan, Plan

_PYTEST_USAGE_ERROR = 4


def phases(project: config.Project, plan: Plan, contents: venv.Contents, record: Record) -> None:
    timings_file = caches.timings_file(plan.cache_dir, project.root, plan.target.hardware)
    shared = _shared_timings(project)
    own = timings.read(timings_file)
    run = _Run(project.root, Launcher(plan, contents, own if own.tests else shared, shared))
    record.phases = [Phase(phase.name, list(map(dict, phase.lanes))) for phase in plan.phases]
    try:
        for planned, phase in zip(plan.phases, record.phases, strict=True):
            if (planned.only is not None and not planned.only) or run.knows_to_be_empty(planned):
                phase.pytest_exit_code = 0
                continue
            run.phase(planned, phase, f"{phase.name}-device tests")
            sizes.remember(plan, planned, phase)
            run.retry(planned, phase)
    finally:
        if record.simulated:
            record.compile_check = CompileCheck(run.launcher.why_no_compile_check, contents.libtpu)
            compile_check.count(record.compile_check, run.events)
        for planned, phase in zip(plan.phases, record.phases, strict=True):
            junit.ensure(planned.junit, phase)
            junit.remove_secrets(planned.junit, plan.env)
        record.utilisation = round(timeline.utilisation(record), 3)
    files.write_text(plan.phases[0].junit.with_name("timeline.svg"), timeline.svg(record))
    timings.merge(timings_file, record)
    caches.prune(plan.cache_dir, project.settings.cache_max_mib * 2**20)


def _shared_timings(project: config.Project) -> timings.Timings:
    if project.settings.shard_timings is None:
        return timings.Timings()
    found = timings.read(project.root / project.settings.shard_timings)
    if not found.tests:
        log.warning(f"{project.place('shard_timings')} gives no timings; shards get equal counts.")
    return found


class _Run:
    def __init__(self, root: Path, launcher: Launcher) -> None:
        self._root = root
        self.launcher = launcher
        self.events: list[dict[str, Any]] = []

    def knows_to_be_empty(self, planned: PhasePlan) -> bool:
        seen = [event["possible"] for event in self.events if event["event"] == "multi"]
        return planned.name == "multi" and bool(seen) and not any(seen)

    def phase(self, planned: PhasePlan, phase: Phase, title: str) -> None:
        workers = len(planned.lanes)
        with (
            log.step(f"{title}, {workers} worker{'s' * (workers > 1)}"),
            tempfile.TemporaryDirectory(prefix="accelci-") as scratch,
        ):
            folder, started = Path(scratch), time.time()
            try:
                phase.pytest_exit_code = self.launcher.run(planned, folder)
            finally:
                phase.seconds = round(time.time() - started, 3)
                self.events += events.apply(folder, phase, started, self._root)
                for test in phase.collection_errors + phase.tests:
                    if test.message:
                        test.message = redact.known_secrets(test.message, self.launcher.plan.env)
        for event in self.events:
            if event["event"] == "unusable":
                raise Unavailable(event["message"])
        is_ours = phase.problems or phase.collection_errors
        if phase.pytest_exit_code == _PYTEST_USAGE_ERROR and not is_ours:
            raise UsageError(
                "pytest refused its arguments or configuration; see its message above."
            )

    def retry(self, planned: PhasePlan, phase: Phase) -> None:
        """In new processes. A test that then passes is flaky, and keeps its first failure."""
        for attempt in range(1, self.launcher.plan.retries + 1):
            failed = {test.id: test for test in phase.tests if test.outcome in BAD_OUTCOMES}
            if not failed:
                return
            again = Phase(phase.name)
            with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
                retried = planned.for_only(list(failed), Path(scratch, "junit.xml"))
                self.phase(retried, again, f"Retry {attempt} of {len(failed)} failed")
            for test in again.tests:
                if test.outcome == "passed" and test.id in failed:
                    failed.pop(test.id).outcome = "flaky"
            junit.mark_flaky(planned.junit, phase)
            if not failed and phase.pytest_exit_code in (1, 2):  # 2 is xdist's --maxfail.
                phase.pytest_exit_code = again.pytest_exit_code
