"""This module carries out a plan: it runs the phases and their retries."""

import dataclasses
import tempfile
import time
from pathlib import Path

from accelci import config, files, log, redact
from accelci.errors import Unavailable, UsageError
from accelci.records import junit, timings
from accelci.records.model import PhaseResult, Record
from accelci.testrun import (
    caches,
    diagnosis,
    events,
    handover,
    installed,
    simulation,
    sizes,
    timeline,
)
from accelci.testrun.launch import Launcher
from accelci.testrun.planning import PhasePlan, SuitePlan
from accelci_pytest import protocol
from accelci_pytest.protocol import Outcome

_PYTEST_USAGE_ERROR = 4


def phases(
    project: config.Project, plan: SuitePlan, contents: installed.Contents, record: Record
) -> None:
    timings_file = caches.timings_file(plan.cache_dir, project.root, plan.target.hardware)
    shared = _shared_timings(project)
    own = timings.read(timings_file)
    run = _PhaseRunner(project.root, Launcher(plan, contents, own if own.tests else shared, shared))
    record.phases = [PhaseResult(phase.name, list(map(dict, phase.lanes))) for phase in plan.phases]
    (single, multi), (first, second) = plan.phases, record.phases
    try:
        run.with_retries(single, first)
        if taken_over := handover.from_phase_one(run.events, first):
            run.with_retries(dataclasses.replace(multi, handover=taken_over), second)
        else:
            second.pytest_exit_code = 0
    finally:
        still_failed = handover.settle(run.events, first, second, single.junit)
        simulation.add_results(record, plan.simulation, contents.libtpu, run.events)
        for planned, phase in zip(plan.phases, record.phases, strict=True):
            tests = phase.collection_errors + phase.tests
            junit.ensure(planned.junit, tests, phase.seconds)
            junit.restate(
                planned.junit,
                [t for t in tests if t in still_failed or t.outcome is Outcome.COMPILED_ONLY],
            )
            junit.remove_secrets(planned.junit, plan.env)
        record.utilisation = round(timeline.utilisation(record), 3)
    if not plan.is_debugging:
        diagnosis.advise(run.launcher, record.phases, run.events)
    files.write_text(plan.phases[0].junit.with_name("timeline.svg"), timeline.svg(record))
    timings.merge(timings_file, record)
    caches.prune(plan.cache_dir, project.settings.cache_max_mib * 2**20)


def _shared_timings(project: config.Project) -> protocol.Timings:
    if project.settings.shard_timings is None:
        return protocol.Timings()
    found = timings.read(project.root / project.settings.shard_timings)
    if not found.tests:
        log.warning(f"{project.place('shard_timings')} gives no timings; shards get equal counts.")
    return found


class _PhaseRunner:
    def __init__(self, root: Path, launcher: Launcher) -> None:
        self._root = root
        self.launcher = launcher
        self.events: list[protocol.Event] = []

    def with_retries(self, planned: PhasePlan, phase: PhaseResult) -> None:
        if planned.only is not None and not planned.only:
            phase.pytest_exit_code = 0
            return
        self.phase(planned, phase, f"{phase.name}-device tests")
        sizes.remember(self.launcher.plan, planned, phase)
        self.retry(planned, phase)

    def phase(self, planned: PhasePlan, phase: PhaseResult, title: str) -> None:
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
                self.events += events.apply(events.read(folder), phase, started, self._root)
                for test in phase.collection_errors + phase.tests:
                    if test.message:
                        test.message = redact.known_secrets(test.message, self.launcher.plan.env)
        for event in self.events:
            if isinstance(event, protocol.EnvironmentProblem):
                raise Unavailable(event.message)
        is_ours = phase.problems or phase.collection_errors
        if phase.pytest_exit_code == _PYTEST_USAGE_ERROR and not is_ours:
            raise UsageError(
                "pytest refused its arguments or configuration; see its message above."
            )

    def retry(self, planned: PhasePlan, phase: PhaseResult) -> None:
        """Rerun failed tests in new processes.

        One that then passes is flaky, and keeps its first failure.
        """
        for attempt in range(1, self.launcher.plan.retries + 1):
            failed = {test.id: test for test in phase.tests if test.outcome.is_bad}
            if not failed:
                return
            again = PhaseResult(phase.name)
            with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
                retried = planned.for_only(list(failed), Path(scratch, "junit.xml"))
                self.phase(retried, again, f"Retry {attempt} of {len(failed)} failed")
            for test in again.tests:
                if test.outcome is Outcome.PASSED and test.id in failed:
                    failed.pop(test.id).outcome = Outcome.FLAKY
            junit.mark_flaky(planned.junit, [t for t in phase.tests if t.outcome is Outcome.FLAKY])
            if not failed and phase.pytest_exit_code in (1, 2):  # 2 is xdist's --maxfail.
                phase.pytest_exit_code = again.pytest_exit_code
