"""Measure the time from the command to the first test."""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from _measure import LEVEL_OPTIONS, WITH_LIBTPU, goal, seconds

# Twelve test requirements of the usual kind.
NEEDS = (
    "absl-py cloudpickle filelock flatbuffers hypothesis matplotlib mpmath pillow portpicker rich"
)
NEEDS += " pytest-xdist wheel"
FIRST_TEST = "import time, jax\ndef test_first(): open('started', 'w').write(str(time.time()))\n"
JAX = "jax[tpu]" if WITH_LIBTPU else "jax"
NOX = [sys.executable, "-m", "nox"]
SESSION = ["-s", "tpu_tests-pypi_latest", "--", "--simulate", "v5e-8", "--no-compile-check"]
SESSION += LEVEL_OPTIONS
WITH_PIP = """
"$0" -m venv .pip && .pip/bin/pip install -r needs.in && .pip/bin/pip install "$1" &&
JAX_PLATFORMS=cpu .pip/bin/python -m pytest -n2
"""


def main(folder: Path) -> None:
    (folder / "needs.in").write_text(NEEDS.replace(" ", "\n"))
    (folder / "accelci.toml").write_text("requirements = ['needs.in']\ncache-dir = '.cache'")
    (folder / "noxfile.py").write_text("from accelci import sessions\nsessions.register()\n")
    (folder / "test_first.py").write_text(FIRST_TEST)
    env = {**os.environ, "TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}

    def to_first_test(argv: list[str], without: str = ".none") -> float:
        shutil.rmtree(folder / without, ignore_errors=True)
        start = time.time()
        seconds(argv, cwd=folder, env=env)
        return float((folder / "started").read_text()) - start

    for _ in range(2):  # The first round fills the download caches.
        pip = to_first_test(["sh", "-c", WITH_PIP, sys.executable, JAX], ".pip")
        ours = to_first_test([*NOX, *SESSION], ".nox")
    print(f"New venv: venv and pip {pip:.1f} s; accelci {ours:.1f} s")
    goal("Times as fast", pip / ours, at_least=4)

    pytest = [str(folder / ".nox/tpu_tests-pypi_latest/bin/pytest"), "-n2"]
    rounds = [(to_first_test(pytest), to_first_test([*NOX, "-R", *SESSION])) for _ in range(5)]
    bare, rerun = (sorted(times)[2] for times in zip(*rounds, strict=True))
    print(f"Rerun: bare pytest {bare:.2f} s; nox -R {rerun:.2f} s")
    goal("Seconds more", rerun - bare, at_most=1)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
