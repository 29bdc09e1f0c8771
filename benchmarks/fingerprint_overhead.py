"""Measure what fingerprints add to a simulated run of a slice of optax's tests."""

import statistics
import tempfile
from pathlib import Path

from _measure import goal
from _optax import Optax

COLD_ROUNDS, WARM_ROUNDS = 2, 6


def side_by_side(optax: Optax, what: str, caches: list[int]) -> None:
    """The two sides take turns at going first."""
    times: dict[str, list[float]] = {"false": [], "true": []}
    for number, cache in enumerate(caches):
        for keep in sorted(times, reverse=bool(number % 2)):
            seconds = optax.accelci(f"cache-{cache}-{keep}", ACCELCI_FINGERPRINTS=keep)
            times[keep].append(round(seconds, 1))
    without, kept = map(statistics.median, times.values())
    print(f"{what}: {without:.1f} s without fingerprints, {kept:.1f} s with them; all: {times}")
    goal("Times as long", kept / without, at_most=1.1)


with tempfile.TemporaryDirectory() as scratch:
    suite = Optax(Path(scratch))
    side_by_side(suite, "Cold", list(range(COLD_ROUNDS)))
    side_by_side(suite, "Warm", [0] * WARM_ROUNDS)
