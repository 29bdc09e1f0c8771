"""Measure the compilation cache and the simulation on a slice of optax's tests."""

import json
import statistics
import tempfile
from pathlib import Path

from _measure import WITH_LIBTPU, goal
from _optax import Optax

WARM_ROUNDS = 4
AS_CPU = {"ACCELCI_TPU_IDENTITY": "false", "ACCELCI_TPU_PRECISION": "false"}


def main(folder: Path) -> None:
    optax = Optax(folder)

    def off() -> float:
        return optax.accelci("off", "--no-compile-check", **AS_CPU)

    def on() -> float:
        return optax.accelci("on")

    usual = optax.plain("-n2")
    off_cold, on_cold = off(), on()
    # On and off take turns at going first, so that a machine which slows down favours neither.
    rounds = [(off(), on()) if n % 2 else (on(), off())[::-1] for n in range(WARM_ROUNDS)]
    off_warm, on_warm = map(statistics.median, zip(*rounds, strict=True))
    record = json.loads((optax.project / "test-artifacts/tpu/run.json").read_text())
    check, level = record["compile_check"], record["simulation"]["level"]
    print(f"jax {record['packages']['jax']}: {record['counts']}\n{check}")
    print(f"pytest -n2: {usual:.1f} s")
    print(f"Check, identity and precision off: {off_cold:.1f} s cold, {off_warm:.1f} s warm")
    print(f"The {level} level: {on_cold:.1f} s cold, {on_warm:.1f} s warm")
    print("Each warm round's ratio:", *(f"{with_it / without:.2f}" for without, with_it in rounds))

    checked = check["compiled"] + check["lowered"] + check["rejected"]
    share = 100 * checked / (checked + check["not_checked"])
    goal("Per cent of programs checked", share, at_least=95)
    goal("Second run, times as fast as pytest", usual / on_warm, at_least=3)
    cold_goal = 1.5 if WITH_LIBTPU else 1.15
    goal("Cold, times as long as with everything off", on_cold / off_cold, at_most=cold_goal)
    goal("Warm, times as long as with everything off", on_warm / off_warm, at_most=1.25)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
