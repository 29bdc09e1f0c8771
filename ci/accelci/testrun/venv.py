"""What the Python that runs the tests has installed."""

import json
from dataclasses import dataclass
from pathlib import Path

import accelci_pytest
from accelci import process
from accelci.errors import Unavailable
from accelci.testrun.plan import Plan

PLUGIN = Path(accelci_pytest.__file__).parent


@dataclass(frozen=True)
class Contents:
    python: str
    packages: dict[str, str]
    origins: dict[str, str]  # Where the modules of JAX and of locally built wheels are.
    libtpu_build: str | None
    compiler: str  # Tells builds of jaxlib and its plugins apart, even under one version.

    @property
    def libtpu(self) -> str | None:
        return self.packages.get("libtpu") or self.packages.get("libtpu-nightly")


def inspect(plan: Plan) -> Contents:
    argv: list[str | Path] = [plan.python, PLUGIN / "probe.py"]
    output = process.capture(argv, env=plan.env, cwd=plan.cwd)
    if output.code or not output.stdout.strip():
        raise Unavailable(f"{plan.python} is not a working Python 3.10 or newer:\n{output.stderr}")
    contents = Contents(**json.loads(output.stdout.splitlines()[-1]))
    needed = ["pytest", "pytest-xdist"] + ["jax"] * (plan.target.hardware.kind != "cpu")
    if missing := [name for name in needed if name not in contents.packages]:
        raise Unavailable(
            f"{plan.python} lacks {' and '.join(missing)}. Install what is missing, name another "
            "Python with --python, or let a nox session build the venv."
        )
    return contents
