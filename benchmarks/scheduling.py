"""Time an uneven suite of sleeping tests on 8 workers, against xdist's own schedulers."""

import os
import random
import statistics
import sys
import tempfile
from pathlib import Path

from _measure import goal, seconds

WORKERS, TESTS, FILES, TOTAL_SECONDS = 8, 280, 16, 94
SEEDS = (0, 1, 2)
MODULE = """
import time, pytest
@pytest.mark.parametrize("seconds", {durations})
def test_sleep(seconds):
    start = time.time()
    time.sleep(seconds)
    with open("times", "a") as file:
        print(start, time.time(), file=file)
"""
PYTEST = [sys.executable, "-m", "pytest", f"-n{WORKERS}"]
ACCELCI = [sys.executable, "-m", "accelci", "test.cpu", f"--workers={WORKERS}"]


def ratios(folder: Path, seed: int) -> dict[str, float]:
    """Return each scheduler's time from first test to last, divided by the lower bound."""
    generator = random.Random(seed)
    drawn = [generator.lognormvariate(0, 1.2) for _ in range(TESTS)]
    durations = [round(value * TOTAL_SECONDS / sum(drawn), 4) for value in drawn]
    (folder / "accelci.toml").touch()
    for number in range(FILES):
        (folder / f"test_{number}.py").write_text(MODULE.format(durations=durations[number::FILES]))
    limit, env = (
        max(TOTAL_SECONDS / WORKERS, *durations),
        {**os.environ, "ACCELCI_CACHE_DIR": ".cache"},
    )

    def ratio(argv: list[str]) -> float:
        (folder / "times").write_text("")
        seconds(argv, cwd=folder, env=env)
        times = list(map(float, (folder / "times").read_text().split()))
        assert len(times) == 2 * TESTS
        return (max(times) - min(times)) / limit

    theirs = {
        name: ratio([*PYTEST, f"--dist={name}"]) for name in ("loadfile", "load", "worksteal")
    }
    return {**theirs, "no timings": ratio(ACCELCI), "timings known": ratio(ACCELCI)}


runs = []
for seed in SEEDS:
    with tempfile.TemporaryDirectory() as scratch:
        runs.append(ratios(Path(scratch), seed))
mean = {name: statistics.fmean(run[name] for run in runs) for name in runs[0]}
for name in mean:
    print(f"{name}: {mean[name]:.3f} times the limit ({', '.join(f'{r[name]:.2f}' for r in runs)})")
goal("Timings known, times the limit", mean["timings known"], at_most=1.05)
best = min(mean["load"], mean["worksteal"])
goal("No timings, times the better of load and worksteal", mean["no timings"] / best, at_most=1)
