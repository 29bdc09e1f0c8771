"""Measure the memory of `report` on a large matrix, against reading all its records at once."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _measure import goal

from accelci.records import storage
from accelci.records.model import PhaseResult, Record, RunStatus, TestResult
from accelci_pytest.protocol import Outcome, PhaseName

RECORDS, TESTS = 100, 20_000
ALL_AT_ONCE = (
    "import pathlib, sys, accelci.records.storage as s; s.read_all(pathlib.Path(sys.argv[1]))"
)


def write_records(folder: Path, are_shards: bool) -> None:
    """Write the records. Shards have no test in common, the worst case for the sets of ids."""
    generator = random.Random(0)
    kinds = [Outcome.PASSED, Outcome.SKIPPED, Outcome.FAILED]
    for number in range(RECORDS):
        tests = []
        for index, outcome in enumerate(generator.choices(kinds, [800, 199, 1], k=TESTS)):
            case = index + number * TESTS * are_shards
            name = f"tests/lax_{case // 500}_test.py::LaxTest::test_operation[float32-{case}]"
            tests.append(TestResult(name, outcome, start=index / 7, seconds=generator.random()))
            tests[-1].skip_reason = "needs a TPU" if outcome is Outcome.SKIPPED else None
        record = Record("job" if are_shards else f"job{number}", "cpu", status=RunStatus.FAILED)
        record.shard = f"{number + 1}/{RECORDS}" if are_shards else None
        record.phases = [PhaseResult(PhaseName.SINGLE, tests=tests, collected=TESTS)]
        storage.write(record, folder / str(number))


def measure(*args: str) -> tuple[float, float]:
    """Run Python, and return its seconds and its peak memory in megabytes."""
    start = time.perf_counter()
    run = subprocess.Popen([sys.executable, *args], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


for title, are_shards in (("jobs", False), ("shards", True)):
    with tempfile.TemporaryDirectory() as scratch:
        write_records(Path(scratch), are_shards)
        seconds, megabytes = measure("-m", "accelci", "report", scratch)
        whole_seconds, whole = measure("-c", ALL_AT_ONCE, scratch)
    print(f"{RECORDS} {title}, read at once: {whole_seconds:.1f} s, {whole:.0f} MB")
    print(f"{RECORDS} {title}, report: {seconds:.1f} s, {megabytes / whole:.2f} times the memory")
    goal(f"{RECORDS} {title}, megabytes", megabytes, at_most=300)
