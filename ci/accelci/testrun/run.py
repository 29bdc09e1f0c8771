"""Carry out a plan: run both phases, and write their results."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from accelci import config, log
from accelci.records import redaction, timings
from accelci.records.artifacts import Artifacts
from accelci.records.cost import CostResult
from accelci.records.model import PhaseResult, Record
from accelci.testrun import (
    caches,
    costs,
    diagnosis,
    fingerprints,
    handover,
    installed,
    simulation,
    timeline,
)
from accelci.testrun.backlog_processes import BacklogProcesses
from accelci.testrun.code_files import CodeFiles
from accelci.testrun.junit_files import JunitFiles
from accelci.testrun.launch import Launcher
from accelci.testrun.phase_runner import PhaseRunner
from accelci.testrun.planning import RunPlan
from accelci_pytest import protocol
from accelci_pytest.protocol import LevelName, Outcome


def phases(
    project: config.Project,
    plan: RunPlan,
    contents: installed.Contents,
    record: Record,
    artifacts: Artifacts,
    advise: Callable[[], None],
) -> None:
    """Run the phases and fill in `record`.

    `advise` lets the caller add advice to the failures before the JUnit files are finished.
    """
    timings_file = caches.timings_file(plan.cache_dir, project.root, plan.target.hardware)
    shared = _shared_timings(project)
    own = timings.read(timings_file)
    record.phases = [PhaseResult(phase.name, list(map(dict, phase.lanes))) for phase in plan.phases]
    (single, multi), started = record.phases, time.time()
    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
        junits, settled = JunitFiles(Path(scratch), artifacts), handover.Settlement()
        backlog = _backlog_processes(plan, contents, Path(scratch))
        estimator = backlog.for_plugin if backlog else None
        launcher = Launcher(plan, contents, own if own.tests else shared, shared, estimator)
        run = PhaseRunner(project.root, launcher, record, artifacts, junits)
        try:
            flaky: dict[str, Outcome] = {}
            try:
                with backlog.beside_the_tests() if backlog else contextlib.nullcontext():
                    _both_phases(run, plan, record)
                flaky = _flaky_deferrals(launcher, run.events, multi)
            finally:
                settled = handover.settle(run.events, single, multi, artifacts.secrets, flaky)
                _add_findings(plan, contents, record, run.events)
                record.cost = _cost(project, plan, record, run.events, backlog)
            if plan.fingerprint_root:
                fingerprints.add(record, run.events, CodeFiles(plan, started))
            if not plan.is_debugging:
                diagnosis.advise(launcher, record, run.events)
            advise()
        finally:
            junits.finish(record, settled, run.events)
    redacted = redaction.of_record(record, artifacts.secrets)
    artifacts.write("timeline.svg", timeline.svg(redacted))
    timings.merge(timings_file, redacted)
    caches.prune(plan.cache_dir, project.settings.cache_max_mib * 2**20)


def _backlog_processes(
    plan: RunPlan, contents: installed.Contents, scratch: Path
) -> BacklogProcesses | None:
    if contents.libtpu_version_for(plan) or not plan.keeps_cost:
        return None
    return BacklogProcesses(plan, contents, scratch / "cost")


def _both_phases(run: PhaseRunner, plan: RunPlan, record: Record) -> None:
    (single, multi), (first, second) = plan.phases, record.phases
    run.with_retries(single, first)
    if taking_over := handover.phase_two(multi, run.events, first):
        if failed := handover.deferred_failures(run.events):
            log.info(
                f"  {len(failed)} failed, and will be tried with all devices (auto-multi-device)."
            )
        run.with_retries(taking_over, second)
    else:
        second.pytest_exit_code = 0


def _flaky_deferrals(
    launcher: Launcher, events: Sequence[protocol.Event], multi: PhaseResult
) -> dict[str, Outcome]:
    """Find the deferred failures that pass with few devices too, and return their outcomes.

    Phase two must not be a silent retry. A test that needs more devices fails again with few.
    """
    saved, single = handover.saved_by_phase_two(events, multi), launcher.plan.phases[0]
    passed = diagnosis.passing(launcher, single, saved, "with few devices")
    return {t.id: Outcome.FLAKY if launcher.plan.retries else Outcome.FAILED for t in passed}


def _add_findings(
    plan: RunPlan,
    contents: installed.Contents,
    record: Record,
    events: Sequence[protocol.Event],
) -> None:
    libtpu_version = contents.libtpu_version_for(plan)
    simulation.add_results(record, plan.simulation, libtpu_version, events, plan.only_lists)
    record.utilisation = round(timeline.utilisation(record), 3)


def _cost(
    project: config.Project,
    plan: RunPlan,
    record: Record,
    events: Sequence[protocol.Event],
    backlog: BacklogProcesses | None,
) -> CostResult | None:
    is_checked = record.compile_check and not record.compile_check.off
    if not (plan.keeps_cost and is_checked):
        return None
    if backlog:
        return costs.gather(events, project.root, backlog.figures())
    # A libtpu that turned out not to load has left the workers without any figures.
    return costs.gather(events, project.root, {}) if record.level is LevelName.COMPILER else None


def _shared_timings(project: config.Project) -> protocol.Timings:
    if project.settings.shard_timings is None:
        return protocol.Timings()
    found = timings.read(project.root / project.settings.shard_timings)
    if not found.tests:
        log.warning(f"{project.place('shard_timings')} gives no timings; shards get equal counts.")
    return found
