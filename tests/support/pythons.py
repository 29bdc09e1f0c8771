"""Venvs with a real JAX, with libtpu or without, and the tier that each puts a test in."""

from pathlib import Path
from typing import NamedTuple

import pytest

from support import real

_JAXES = {
    "0.10.2": ("3.11", "3.12", "3.13"),
    "0.11.0": ("3.12", "3.13"),
    "newest": ("3.14", "3.13", "3.12"),
}
# ml_dtypes 0.7 takes seconds to import with a NumPy before 2.5, and Python 3.11 has no later one.
QUICK_ML_DTYPES = "ml_dtypes<0.7; python_version < '3.12'"


class Venv(NamedTuple):
    python: Path
    has_libtpu: bool

    @property
    def accepted(self):
        """The word for a program that this venv's level accepts."""
        return "compiled" if self.has_libtpu else "lowered"

    def judge(self, record):
        """The name under which this venv's level rejects a program."""
        return f"libtpu {record['packages']['libtpu']}" if self.has_libtpu else "lowering level"


def make(jax, has_libtpu=False):
    if has_libtpu:
        real.need_x86_linux()
    name = "jax[tpu]" if has_libtpu else "jax"
    wanted = ("--upgrade", name) if jax == "newest" else (f"{name}=={jax}",)
    folder = f"jax-{jax}" if has_libtpu else f"jaxlib-only-{jax}"
    others = (QUICK_ML_DTYPES, "pytest", "pytest-xdist")
    return real.venv(folder, real.python(*_JAXES[jax]), *wanted, *others)


def at_both_levels(*jaxes, quick=0):
    """Give a test a `venv` for each JAX and level. Without libtpu, `quick` of them are not slow."""
    cases = [
        pytest.param((jax, False), id=jax, marks=[] if number < quick else [pytest.mark.slow])
        for number, jax in enumerate(jaxes)
    ]
    cases += [
        pytest.param((jax, True), id=f"{jax}+libtpu", marks=pytest.mark.libtpu) for jax in jaxes
    ]
    return pytest.mark.parametrize("venv", cases, indirect=True)
