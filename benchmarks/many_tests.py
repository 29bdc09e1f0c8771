"""Measure how time and memory grow with a suite of empty tests, against plain xdist."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _measure import goal

SIZES = (30_000, 300_000)
MODULE = "import pytest\n@pytest.mark.parametrize('n', range(500))\ndef test_empty(n): pass\n"
COMMANDS = {
    "xdist": ["pytest", "-n2", "-q", "--junitxml=junit.xml"],
    "accelci": ["accelci", "test.cpu", "--workers=2", "--", "-q"],
}


def measure(args: list[str], folder: Path) -> tuple[float, float]:
    """Run a module, and return its seconds and the peak megabytes of its largest process."""
    start, env = time.perf_counter(), {**os.environ, "ACCELCI_CACHE_DIR": ".cache"}
    run = subprocess.Popen(
        [sys.executable, "-m", *args], cwd=folder, env=env, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


results = {}
for size in SIZES:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "accelci.toml").touch()
        for number in range(size // 500):
            Path(scratch, f"test_{number}.py").write_text(MODULE)
        for name, args in COMMANDS.items():
            seconds, megabytes = results[name, size] = measure(args, Path(scratch))
            print(f"{size} tests, {name}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
for index, what in enumerate(("Time", "Memory")):
    small, large = (results["accelci", size][index] for size in SIZES)
    goal(f"{what} for ten times the tests, times as much", large / small, at_most=12)
    for size in SIZES:
        ratio = results["accelci", size][index] / results["xdist", size][index]
        goal(f"{what} for {size} tests, times plain xdist's", ratio, at_most=1.1)
