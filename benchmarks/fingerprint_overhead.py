"""Measure what fingerprints add to a simulated run of optax's tests, and to the worst case."""

import functools
import os
import sys
import tempfile
from pathlib import Path

from _measure import LEVEL_OPTIONS, seconds, switch_overhead
from _optax import Optax

side_by_side = functools.partial(switch_overhead, at_most=1.1)
COLD_ROUNDS, WARM_ROUNDS = 2, 16
TIGHT_LOOP = """
import jax
def test_loop():
    step, x = jax.jit(lambda x: x + 1), jax.numpy.zeros(2)
    for _ in range(1_000_000):
        x = step(x)
"""


def of_optax(optax: Optax, keep: str, cache: int) -> float:
    return optax.accelci(f"cache-{cache}-{keep}", ACCELCI_FINGERPRINTS=keep)


def of_a_loop(project: Path, python: str, keep: str, _round: int) -> float:
    argv = [sys.executable, "-m", "accelci", "test.tpu", "--python", python, *LEVEL_OPTIONS]
    env = {"ACCELCI_FINGERPRINTS": keep, "ACCELCI_CACHE_DIR": str(project.parent / "loop-cache")}
    return seconds([*argv, "--simulate", "v5e-1"], cwd=project, env=os.environ | env)


with tempfile.TemporaryDirectory() as scratch:
    suite = Optax(Path(scratch))
    side_by_side("optax, cold", COLD_ROUNDS, functools.partial(of_optax, suite))
    side_by_side("optax, warm", WARM_ROUNDS, lambda keep, _: of_optax(suite, keep, 0))
    (loop := Path(scratch, "loop")).mkdir()
    (loop / "test_loop.py").write_text(TIGHT_LOOP)
    side_by_side("A tight loop", 3, functools.partial(of_a_loop, loop, suite.python))
