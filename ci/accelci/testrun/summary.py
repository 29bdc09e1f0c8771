"""This module prints what a run says at its start and at its end."""

import heapq
import re
from pathlib import Path

from accelci import files, log
from accelci.accelerators import ACCELERATORS
from accelci.records.model import Record, describe_counts
from accelci_pytest.protocol import Outcome

MAX_LISTED_FAILURES = 20
SLOWEST = 3
_TOO_FEW_DEVICES = re.compile(r"Number of devices \d+ must|requires? [\w> ]{1,16} devices?")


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
    if check := record.compile_check:
        log.info(f"  TPU compile check: {check}")
        for status, reasons in (
            ("rejected", check.rejected_reasons),
            ("not checked", check.not_checked_reasons),
        ):
            for reason, count in list(reasons.items())[:MAX_LISTED_FAILURES]:
                log.info(f"    {count} {status}: {reason}")
    for test in (record.failures + [t for t in tests if t.outcome is Outcome.FLAKY])[
        :MAX_LISTED_FAILURES
    ]:
        log.info(f"  {test.outcome.upper()} {test.id}: {test.headline}")
    failed = (test for test in record.phases[0].tests if test.outcome.is_bad)
    if short := next((test for test in failed if _TOO_FEW_DEVICES.search(test.headline)), None):
        log.info(
            "  A test that needs several devices must be marked for phase two, or named in config: "
            f'multi-device-tests = ["{short.id.partition("::")[0]}::*"]'
        )
    log.info(f"Artifacts: {files.shown(artifacts)}")
