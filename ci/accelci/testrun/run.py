"""This module carries out a plan: it runs the phases, and writes what they leave."""

from collections.abc import Callable

from accelci import config, files, log, redact
from accelci.records import junit, redaction, timings
from accelci.records.model import PhaseResult, Record
from accelci.records.storage import Recorder
from accelci.testrun import (
    caches,
    costs,
    diagnosis,
    handover,
    installed,
    simulation,
    timeline,
)
from accelci.testrun.launch import Launcher
from accelci.testrun.phase_runner import PhaseRunner
from accelci.testrun.planning import RunPlan
from accelci_pytest import protocol
from accelci_pytest.protocol import LevelName


def phases(
    project: config.Project,
    plan: RunPlan,
    contents: installed.Contents,
    record: Record,
    recorder: Recorder,
    advise: Callable[[], None],
) -> None:
    """`advise` adds what the caller knows about the failures, before they are written."""
    timings_file = caches.timings_file(plan.cache_dir, project.root, plan.target.hardware)
    shared = _shared_timings(project)
    own = timings.read(timings_file)
    launcher = Launcher(plan, contents, own if own.tests else shared, shared)
    run = PhaseRunner(project.root, launcher, record, recorder)
    record.phases = [PhaseResult(phase.name, list(map(dict, phase.lanes))) for phase in plan.phases]
    (single, multi), (first, second) = plan.phases, record.phases
    try:
        run.with_retries(single, first)
        if taking_over := handover.phase_two(multi, run.events, first):
            run.with_retries(taking_over, second)
        else:
            second.pytest_exit_code = 0
    finally:
        _amend_junit(plan, record, handover.settle(run.events, first, second), recorder.secrets)
        libtpu = contents.libtpu if plan.may_use_libtpu else None
        simulation.add_results(record, plan.simulation, libtpu, run.events, plan.only_lists)
        is_checked = record.compile_check and not record.compile_check.off
        is_compiled = is_checked and record.level is LevelName.COMPILER
        if plan.simulation and plan.simulation.keeps_cost and is_compiled:
            record.cost = costs.gather(run.events, project.root)
        record.utilisation = round(timeline.utilisation(record), 3)
    if not plan.is_debugging:
        diagnosis.advise(launcher, record, run.events)
    advise()
    redacted = redaction.of_record(record, recorder.secrets)
    for planned, phase in zip(plan.phases, redacted.phases, strict=True):
        junit.add_advice(planned.junit, [t for t in phase.modules + phase.tests if t.advice])
        if record.simulated:
            junit.add_properties(planned.junit, redacted.simulation_facts)
    files.write_text(single.junit.with_name("timeline.svg"), timeline.svg(redacted))
    timings.merge(timings_file, redacted)
    caches.prune(plan.cache_dir, project.settings.cache_max_mib * 2**20)


def _shared_timings(project: config.Project) -> protocol.Timings:
    if project.settings.shard_timings is None:
        return protocol.Timings()
    found = timings.read(project.root / project.settings.shard_timings)
    if not found.tests:
        log.warning(f"{project.place('shard_timings')} gives no timings; shards get equal counts.")
    return found


def _amend_junit(
    plan: RunPlan, record: Record, settled: handover.Settlement, secrets: redact.Secrets
) -> None:
    """Make the JUnit files say what the record does."""
    junit.remove(plan.phases[0].junit, redaction.of_tests(settled.moved, secrets))
    for planned, phase in zip(plan.phases, record.phases, strict=True):
        results = phase.modules + phase.tests
        failed = {module.id for module in phase.collection_errors}
        junit.remove(planned.junit, [m for m in settled.unskipped if m.id not in failed])
        junit.ensure(planned.junit, redaction.of_tests(results, secrets), phase.seconds)
        changed = [t for t in results if t.outcome.had_stand_ins or t in settled.still_failed]
        junit.restate(planned.junit, redaction.of_tests(changed, secrets))
