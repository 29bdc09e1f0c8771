"""Measure what it takes to keep cost figures, and check that runs agree on them."""

import functools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from _measure import LEVEL_OPTIONS, goal, seconds, switch_overhead
from _optax import Optax

from support.scratch import REPO

side_by_side = functools.partial(switch_overhead, at_most=1.05)
COLD_ROUNDS, WARM_ROUNDS = 4, 6


def of_optax(optax: Optax) -> None:
    def run(keep: str, cache: str, name: str) -> float:
        (optax.project / "accelci.toml").write_text(f"cost.keep = {keep}")
        return optax.accelci(f"{cache}-{keep}", ACCELCI_ARTIFACTS=f"{name}-{keep}")

    side_by_side("optax, cold", COLD_ROUNDS, lambda keep, n: run(keep, f"cache-{n}", f"cold-{n}"))
    side_by_side("optax, warm", WARM_ROUNDS, lambda keep, n: run(keep, "cache-0", f"warm-{n}"))

    # Which worker runs a test, and after which others, differs from run to run.
    differences = []
    for other in ["cold-1", *(f"warm-{number}" for number in range(WARM_ROUNDS))]:
        argv = [sys.executable, "-m", "accelci", "cost", "cold-0-true", f"{other}-true", "--json"]
        (job,) = json.loads(subprocess.check_output(argv, cwd=optax.project))["jobs"]
        print(f"{job['unchanged']} programs are the same in the first run and in {other}.")
        differences += [*job["changes"], *job["new"], *job["removed"], *job["partly_compared"]]
    for difference in differences[:10]:
        print(difference)
    goal("Differences", len(differences), at_most=0)
    record = json.loads((optax.project / "cold-0-true/tpu/run.json").read_text())
    size = len(json.dumps(record["cost"], separators=(",", ":")))
    print(f"The figures take {size / sum(record['counts'].values()):.0f} bytes for each test.")


def of_the_example(folder: Path, python: str) -> None:
    """Time the transformer example. Without libtpu, its sharded programs each compile twice."""
    project = shutil.copytree(REPO / "examples/transformer", folder / "transformer")
    argv = [sys.executable, "-m", "accelci", "test.tpu", "--python", python, *LEVEL_OPTIONS]

    def run(keep: str, cache: int) -> float:
        config = f"cost.keep = {keep}\ncache-dir = '../example-{cache}-{keep}'"
        (project / "accelci.toml").write_text(config)
        return seconds(argv, cwd=project)

    side_by_side("The example, cold", WARM_ROUNDS, run)
    side_by_side("The example, warm", WARM_ROUNDS, lambda keep, _: run(keep, 0))


with tempfile.TemporaryDirectory() as scratch:
    of_optax(suite := Optax(Path(scratch)))
    of_the_example(Path(scratch), suite.python)
