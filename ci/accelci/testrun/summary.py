"""This module prints what a run says at its start and at its end."""

import heapq
from collections import Counter
from pathlib import Path

from accelci import files, log
from accelci.accelerators import ACCELERATORS
from accelci.records.model import Record, describe_counts
from accelci_pytest.protocol import Outcome

MAX_LISTED_FAILURES = 20
SLOWEST = 3
MAX_LISTED_REASONS = 5


def versions(record: Record) -> None:
    rows = [("python", record.python), *record.jax_packages.items()]
    log.table(rows + ([("libtpu build", record.libtpu_build)] if record.libtpu_build else []))


def closing(record: Record, artifacts: Path) -> None:
    log.info(f"\n{record.name}: {record.verdict} on {record.hardware_text}")
    rows = [("phase", "workers", "each sees", "time", "tests")]
    for phase in record.phases:
        seen = f"{phase.backend.devices} x {phase.backend.kind}" if phase.backend else "-"
        has_outcome = phase.pytest_exit_code is not None or phase.counts
        outcome = describe_counts(phase.counts) if has_outcome else "not started"
        rows.append((phase.name, str(len(phase.lanes)), seen, f"{phase.seconds:.1f} s", outcome))
    log.table(rows)
    tests = record.tests
    if tests and record.utilisation is not None:
        lanes = ACCELERATORS[record.accelerator].lanes_are
        log.info(f"  {lanes} were busy {record.utilisation:.0%} of the time. Slowest tests:")
        for test in heapq.nlargest(SLOWEST, tests, key=lambda test: test.seconds):
            log.info(f"    {test.seconds:6.2f} s  {test.id}")
    _simulation(record)
    if skips := record.skip_reasons:
        log.info(f"  {skips.total()} of {len(record.results)} tests were skipped:")
        _reasons("skipped", skips, MAX_LISTED_REASONS)
    flaky = [test for test in tests if test.outcome is Outcome.FLAKY]
    for test in (record.failures + flaky)[:MAX_LISTED_FAILURES]:
        log.info(f"  {test.outcome.upper()} {test.id}: {test.headline}")
        if test.advice:
            log.info(f"    {test.advice}")
    log.info(f"Artifacts: {files.shown(artifacts)}")


def _simulation(record: Record) -> None:
    for name, reason in record.simulation.parts_off.items() if record.simulation else ():
        log.info(f"  {name}: OFF, {reason}")
    if check := record.compile_check:
        log.info(f"  TPU compile check: {check}")
        _reasons("rejected", Counter(check.rejected_reasons), MAX_LISTED_FAILURES)
        _reasons("not checked", Counter(check.not_checked_reasons), MAX_LISTED_FAILURES)
    unrun = (test.headline for test in record.results if test.outcome is Outcome.COMPILED_ONLY)
    _reasons("compiled only", Counter(unrun), MAX_LISTED_REASONS)


def _reasons(status: str, reasons: Counter[str], limit: int) -> None:
    shown = reasons.most_common(limit)
    for reason, count in shown:
        log.info(f"    {count} {status}: {reason}")
    if others := reasons.total() - sum(count for _, count in shown):
        log.info(f"    {others} {status} for other reasons, which run.json has")
