"""What the TPU compile check costs, on optax's losses, schedules and transforms."""

import json
import sys
import tempfile
from pathlib import Path

import _optax
from _measure import goal, seconds


def main(folder: Path) -> None:
    project, python, env = _optax.prepare(folder)
    command = [sys.executable, "-m", "accelci", "test.tpu", "--python", str(python)]
    command += ["--simulate", "v5e-8"]

    def run(*options: str) -> float:
        return seconds([*command, *options, "--", *_optax.PATHS], cwd=project, env=env)

    seconds([str(python), "-m", "pytest", "--co", *_optax.PATHS], cwd=project, env=env)  # Bytecode.
    without, cold, warm = run("--no-compile-check"), run(), run()
    record = json.loads((project / "test-artifacts/tpu/run.json").read_text())
    check = record["compile_check"]
    print(f"{record['counts']}\n{check}")
    print(f"Without the check: {without:.1f} s; cold: {cold:.1f} s; warm: {warm:.1f} s")
    checked = check["compiled"] + check["rejected"]
    goal("Per cent checked", 100 * checked / (checked + check["not_checked"]), at_least=95)
    goal("Cold, times as long", cold / without, at_most=3)
    goal("Warm, times as long", warm / without, at_most=1.3)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
