"""Find out what is installed in the Python that runs the tests."""

from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

import accelci_pytest
from accelci import log, process
from accelci.accelerators import ACCELERATORS
from accelci.errors import Unavailable
from accelci.records.model import libtpu_version
from accelci.testrun.planning import RunPlan
from accelci_pytest.protocol import XDIST_VERSIONS

PLUGIN = Path(accelci_pytest.__file__).parent


@dataclass(frozen=True)
class Contents:
    python: str
    packages: dict[str, str]
    origins: dict[str, str]  # The folder of each module of JAX and of locally built wheels.
    # The packages that were built from a folder, each with the code that it has in site-packages.
    local_packages: dict[str, list[str]]
    libtpu_build: str | None
    compiler: str  # A digest of the builds of jaxlib and its plugins, finer than their versions.

    @property
    def libtpu_version(self) -> str | None:
        return libtpu_version(self.packages)

    def libtpu_version_for(self, plan: RunPlan) -> str | None:
        """Return None also if libtpu is installed but the plan may not use it."""
        return self.libtpu_version if plan.may_use_libtpu else None


def inspect(plan: RunPlan) -> Contents:
    facts = process.ask_python([plan.python, PLUGIN / "probe.py"], plan.env, plan.cwd)
    return Contents(**facts)


def require_test_runner(contents: Contents, plan: RunPlan) -> None:
    needed = ["pytest", "pytest-xdist"]
    if ACCELERATORS[plan.target.hardware.kind].needs_jax:
        needed.append("jax")
    if missing := [name for name in needed if name not in contents.packages]:
        raise Unavailable(
            f"{plan.python} lacks {' and '.join(missing)}. Install what is missing, let a nox "
            "session build a venv, or override the `python` setting with --python."
        )
    if (xdist := contents.packages["pytest-xdist"]) not in SpecifierSet(XDIST_VERSIONS, True):
        log.warning(
            f"accelci uses internals of pytest-xdist{XDIST_VERSIONS}, and this Python has {xdist}. "
            "If the workers misbehave, install a version in that range."
        )
