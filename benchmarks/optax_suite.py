"""This measures the compilation cache and the simulation on a slice of optax's tests."""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from _measure import goal, seconds

from support import real

PATHS = ["optax/losses", "optax/schedules", "optax/transforms"]
NEEDS = ["jax[tpu]==0.12.1", "flax", "absl-py", "scikit-learn", "pytest", "pytest-xdist"]


def main(folder: Path) -> None:
    with tarfile.open(real.wheel("optax==0.2.9", "3.12", sdist=True)) as archive:
        archive.extractall(folder, filter="data")
    project, python = folder / "optax-0.2.9", str(real.venv("optax", real.python("3.12"), *NEEDS))
    env = {**os.environ, "TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}

    def plain(*args: str) -> float:
        return seconds([python, "-m", "pytest", *args, *PATHS], cwd=project, env=env)

    def accelci(cache: str, *options: str, **settings: str) -> float:
        argv = [sys.executable, "-m", "accelci", "test.tpu", "--python", python, "--workers", "2"]
        argv += ["--simulate", "v5e-8", *options, "--", *PATHS]
        settings["ACCELCI_CACHE_DIR"] = str(folder / cache)
        # Some of the tests fail at a TPU's precision.
        return seconds(argv, codes=(0, 1), cwd=project, env=env | settings)

    plain("--collect-only")  # Writes the bytecode.
    usual = plain("-n2")
    as_cpu = {"ACCELCI_TPU_IDENTITY": "false", "ACCELCI_TPU_PRECISION": "false"}
    cpu_cold, cpu_warm = (accelci("cpu", "--no-compile-check", **as_cpu) for _ in range(2))
    print(f"Check, identity and precision off: {cpu_cold:.1f} s cold, {cpu_warm:.1f} s warm")
    off_cold, off_warm = (accelci("off", "--no-compile-check") for _ in range(2))
    print(f"pytest -n2: {usual:.1f} s; check off: {off_cold:.1f} s cold, {off_warm:.1f} s warm")
    goal("Second run, times as fast as pytest", usual / off_warm, at_least=3)

    on_cold, on_warm = (accelci("on") for _ in range(2))
    record = json.loads((project / "test-artifacts/tpu/run.json").read_text())
    check = record["compile_check"]
    print(f"Check on: {on_cold:.1f} s cold, {on_warm:.1f} s warm\n{record['counts']}\n{check}")
    checked = check["compiled"] + check["rejected"]
    goal(
        "Per cent of programs checked",
        100 * checked / (checked + check["not_checked"]),
        at_least=95,
    )
    goal("Cold, times as long as without the check", on_cold / off_cold, at_most=1.5)
    goal("Warm, times as long as without the check", on_warm / off_warm, at_most=1.25)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
