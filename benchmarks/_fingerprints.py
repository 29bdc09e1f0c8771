"""Run optax's tests with fingerprints, and ask accelci which have changed."""

import json
import os
import subprocess
import sys
from pathlib import Path

from _measure import LEVEL_OPTIONS, seconds
from _optax import JAX

from support import optax

CONFIG = "fingerprints = true\ncost.keep = false\ntest-paths = ['optax']\ncache-dir = '../cache'\n"


def simulate(project: Path, name: str, *args: str, **env: str) -> dict[str, dict]:
    """Return the record of each test. The artifacts go into a folder beside the project."""
    (project / "accelci.toml").write_text(CONFIG)
    argv = [sys.executable, "-m", "accelci", "test.tpu", "--python", str(optax.python(JAX))]
    argv += ["--simulate", "v5e-1", *LEVEL_OPTIONS, "--", "-n0", "--maxfail=0", *args]
    paths = [str(Path(__file__).with_name("plugins")), *os.environ["PYTHONPATH"].split(os.pathsep)]
    env |= {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths))}
    env |= {"ACCELCI_ARTIFACTS": str(project.parent / name)}
    seconds(argv, (0, 1), cwd=project, env=os.environ | env, stdin=subprocess.DEVNULL)
    record = json.loads((project.parent / name / "tpu/run.json").read_text())
    return {test["id"]: test for phase in record["phases"] for test in phase["tests"]}


def changed(project: Path, base: str, head: str) -> dict[str, str] | None:
    """Return each changed test's kind, or None if accelci cannot tell and everything must run."""
    argv = [sys.executable, "-m", "accelci", "changed", base, head, "--json"]
    done = subprocess.run(argv, cwd=project.parent, capture_output=True, text=True)
    if done.returncode == 3:
        return None
    done.check_returncode()
    return {test["id"]: test["kind"] for test in json.loads(done.stdout)["changed"]}
