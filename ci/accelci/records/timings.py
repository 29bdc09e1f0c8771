"""Store test durations.

They only steer the order of tests, so a bad file is treated as empty.
"""

import contextlib
import json
import statistics
from collections.abc import Iterable
from pathlib import Path

import filelock

from accelci import files
from accelci.errors import UsageError
from accelci.records.model import Record, TestResult
from accelci_pytest.protocol import Outcome, Timings

FORMAT_VERSION = 1
MAX_BYTES = 256 * 2**20


def add(timings: Timings, record: Record) -> None:
    by_module: dict[str, list[TestResult]] = {}
    for test in record.tests:
        if test.outcome is not Outcome.UNCHANGED:
            by_module.setdefault(test.id.partition("::")[0], []).append(test)
    for module, tests in by_module.items():
        # Set-up time above the median is taken to be that of the module's shared fixtures.
        usual = statistics.median_low(test.setup_seconds for test in tests)
        timings.modules[module] = round(max(test.setup_seconds for test in tests) - usual, 4)
        for test in tests:
            shared = max(test.setup_seconds - usual, 0)
            timings.tests[test.id] = round(max(test.seconds - shared, 0), 4)


def write(timings: Timings, path: Path) -> None:
    data = {"version": FORMAT_VERSION, **vars(timings)}
    files.write_text(path, json.dumps(data, indent=0, sort_keys=True) + "\n")


def read(path: Path) -> Timings:
    with contextlib.suppress(
        UsageError, ValueError, KeyError, TypeError, AttributeError, RecursionError
    ):
        data = json.loads(files.read_text(path, MAX_BYTES))
        if data["version"] == FORMAT_VERSION:
            return Timings(_seconds(data["tests"].items()), _seconds(data["modules"].items()))
    return Timings()


def _seconds(pairs: Iterable[tuple[str, object]]) -> dict[str, float]:
    return {
        key: value for key, value in pairs if isinstance(value, int | float) and 0 <= value < 1e6
    }


def merge(path: Path, record: Record) -> None:
    """Add a record's durations to the file, re-reading it since another run may have written."""
    with contextlib.suppress(OSError):  # Includes filelock's Timeout.
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock"), timeout=2):
            timings = read(path)
            add(timings, record)
            write(timings, path)
