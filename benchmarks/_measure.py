"""Time whole processes side by side, and report a goal as met or missed."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable

# Many indexes refuse libtpu, so a benchmark asks for it only when it is told to.
WITH_LIBTPU = bool(os.environ.get("WITH_LIBTPU"))
LEVEL_OPTIONS = [] if WITH_LIBTPU else ["--no-libtpu"]


def seconds(argv: list[str], codes: tuple[int, ...] = (0,), **options) -> float:
    start = time.perf_counter()
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    elapsed = time.perf_counter() - start
    if done.returncode not in codes:
        raise SystemExit(
            f"{argv} exited with {done.returncode}:\n{done.stdout[-4000:]}{done.stderr}"
        )
    return elapsed


def medians(commands: dict[str, list[str]], rounds: int, **options) -> dict[str, float]:
    """Return each command's median time. They take turns, after a round that warms the caches."""
    times = [[seconds(argv, **options) for argv in commands.values()] for _ in range(rounds + 1)]
    return dict(zip(commands, map(statistics.median, zip(*times[1:], strict=True)), strict=True))


def goal(
    what: str, value: float, *, at_least: float = float("-inf"), at_most: float = float("inf")
) -> None:
    bound = f"at least {at_least:g}" if at_least > 0 else f"at most {at_most:g}"
    print(
        f"{what}: {value:.2f} (goal: {bound}) {'met' if at_least <= value <= at_most else 'MISSED'}"
    )


def switch_overhead(
    what: str, rounds: int, run: Callable[[str, int], float], at_most: float
) -> None:
    """Time a setting off and on, which take turns at going first, and report the ratio.

    `run` gets the setting's value, "false" or "true", and the round's number.
    """
    times: dict[str, list[float]] = {"false": [], "true": []}
    for number in range(rounds):
        for switch in sorted(times, reverse=bool(number % 2)):
            times[switch].append(round(run(switch, number), 1))
    off, on = map(statistics.median, times.values())
    print(f"{what}: {off:.1f} s with it off, {on:.1f} s with it on; all: {times}")
    goal("Times as long", on / off, at_most=at_most)
