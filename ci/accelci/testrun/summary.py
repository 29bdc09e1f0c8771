"""Print a run's opening banner and its closing summary."""

import heapq
from collections import Counter
from pathlib import Path

from accelci import files, log
from accelci.accelerators import ACCELERATORS
from accelci.records.model import Record, RunStatus, TestResult, describe_counts, describe_unchanged
from accelci.testrun import causes, pytest_log
from accelci_pytest.protocol import LevelName, Outcome

MAX_FLAKY, MAX_REASONS, SLOWEST = 20, 5, 3
# A test is worth naming if it took this long, and this share of all the tests' time.
SLOW_SECONDS, SLOW_SHARE = 10, 0.05
# Real devices get a line if they were idle for this share of a run that took at least this long.
IDLE_SHARE, LONG_RUN_SECONDS = 0.3, 60


def banner(record: Record) -> None:
    log.info(f"{record.title} on {record.hardware_text}")
    why_no_libtpu(record)


def why_no_libtpu(record: Record) -> None:
    if record.simulation and record.simulation.without_libtpu:
        log.info(log.wrapped(record.simulation.without_libtpu, "  "), log.Colour.YELLOW)


def versions(record: Record, is_verbose: bool) -> None:
    rows = [("python", record.python), *record.jax_packages.items()]
    if is_verbose:
        if record.libtpu_build:
            rows.append(("libtpu build", record.libtpu_build))
        log.table(rows)
    else:
        log.info(log.wrapped(", ".join(f"{name} {version}" for name, version in rows), "  "))


def closing(record: Record, root: Path, artifacts: Path, is_verbose: bool) -> None:
    has_log = (artifacts / pytest_log.NAME).exists()
    causes.show(record.failures, root, is_brief=not has_log)
    colour = log.Colour.GREEN if record.status is RunStatus.PASSED else log.Colour.RED
    hardware = record.hardware_text
    if record.hardware and record.simulated:  # The banner has given the details.
        hardware = (
            f"SIMULATED {record.accelerator.upper()} {record.hardware.type}{record.level_text}"
        )
    log.info("\n" + log.wrapped(f"{record.title}: {record.verdict} on {hardware}"), colour)
    _phases(record, is_verbose)
    if record.failures and record.counts[Outcome.NOT_RUN]:
        log.info("  pytest stopped early. To go on despite failures, pass --maxfail=0.")
    _time(record, is_verbose)
    simulation(record, is_verbose)
    _fingerprints(record)
    if left_out := describe_unchanged([record]):
        log.info(log.wrapped(left_out, "  "))
    if skips := record.skip_reasons:
        log.info(f"  {skips.total()} of {len(record.results)} tests were skipped:")
        _reasons("skipped", skips)
    for test in [test for test in record.tests if test.outcome is Outcome.FLAKY][:MAX_FLAKY]:
        log.info(f"  {test.outcome.upper()} {test.id}: {test.headline}", log.Colour.YELLOW)
    log.info(f"Artifacts: {files.shown(artifacts)}")
    if has_log and record.failures:
        log.info(f"Tracebacks: {files.shown(artifacts / pytest_log.NAME)}")


def _phases(record: Record, is_verbose: bool) -> None:
    rows = [("phase", "workers", "each sees", "time", "tests")]
    for phase in record.phases:
        seen = f"{phase.backend.devices} x {phase.backend.kind}" if phase.backend else "-"
        has_outcome = phase.pytest_exit_code is not None or phase.counts
        outcome = describe_counts(phase.counts) if has_outcome else "not started"
        rows.append((phase.name, str(len(phase.lanes)), seen, f"{phase.seconds:.1f} s", outcome))
    if is_verbose:
        log.table(rows)
    else:
        log.info(log.wrapped(f"Tests: {describe_counts(record.counts)}", "  "))


def _not_left_out(record: Record) -> list[TestResult]:
    return [test for test in record.tests if test.outcome is not Outcome.UNCHANGED]


def _time(record: Record, is_verbose: bool) -> None:
    tests = _not_left_out(record)
    if not tests or record.utilisation is None:
        return
    is_long = sum(phase.seconds for phase in record.phases) >= LONG_RUN_SECONDS
    is_scarce = ACCELERATORS[record.accelerator].is_scarce and not record.simulated
    if is_verbose or (is_scarce and is_long and record.utilisation <= 1 - IDLE_SHARE):
        lanes = "Workers" if record.simulated else ACCELERATORS[record.accelerator].lanes_label
        log.info(f"  {lanes} were busy {record.utilisation:.0%} of the time.")
    least = 0 if is_verbose else max(SLOW_SECONDS, SLOW_SHARE * sum(test.seconds for test in tests))
    slowest = heapq.nlargest(SLOWEST, tests, key=lambda test: test.seconds)
    slow = [test for test in slowest if test.seconds >= least]
    if slow and (is_verbose or len(tests) > 1):
        log.info("  Slowest tests:")
        for test in slow:
            log.info(f"    {test.seconds:6.2f} s  {test.id}")


def simulation(record: Record, is_verbose: bool) -> None:
    if record.simulation:
        for name, reason in record.simulation.parts_off.items():
            log.info(log.wrapped(f"{name}: OFF, {reason}", "  "), log.Colour.YELLOW)
    if check := record.compile_check:
        if check.compiler_failure and record.level is LevelName.LOWERING:
            why_no_libtpu(record)  # The banner was printed before libtpu failed.
        text = f"TPU compile check: {check}"
        if is_verbose and check.libtpu and not check.off:
            text += f" (libtpu {check.libtpu}; {check.from_cache} from the cache)"
        log.info(log.wrapped(text, "  "), log.Colour.YELLOW if check.off else None)
        if is_verbose:  # Otherwise a failure has given the reason, or a test has expected it.
            _reasons("rejected", Counter(check.rejected_reasons))
        _reasons("not checked", Counter(check.not_checked_reasons))
        for warning in check.warnings[:MAX_REASONS]:
            log.info(log.wrapped(f"Warning: {warning}", "    "), log.Colour.YELLOW)
        if more_warnings := check.warnings[MAX_REASONS:]:
            log.info(f"    {len(more_warnings)} more warnings, which run.json has")
    for outcome in Outcome:
        if outcome.had_stand_ins:
            _reasons(outcome, Counter(t.headline for t in record.results if t.outcome is outcome))
    if record.simulation and (note := record.simulation.subprocess_note):
        if record.settings.get("fresh-process-files") == "[]":
            note += " To give it a free chip on a TPU, name the test's file in fresh-process-files."
        log.info(log.wrapped(note, "  "), log.Colour.YELLOW)


def _fingerprints(record: Record) -> None:
    tests = _not_left_out(record)
    lacking = Counter(test.no_fingerprint for test in tests if test.no_fingerprint)
    if (count := sum(bool(test.fingerprint) for test in tests)) or lacking:
        log.info(f"  Fingerprints: {count} of {len(tests)} tests have one.")
        _reasons("without", lacking)


def _reasons(status: str, reasons: Counter[str]) -> None:
    shown = reasons.most_common(MAX_REASONS)
    for reason, count in shown:
        log.info(log.wrapped(f"{count} {status}: {reason}", "    "))
    if others := reasons.total() - sum(count for _, count in shown):
        log.info(f"    {others} {status} for other reasons, which run.json has")
