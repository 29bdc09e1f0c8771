"""A real suite to measure on: part of optax's tests, in a scratch folder."""

import os
import sys
import tarfile
from pathlib import Path

from support import real

PATHS = ["optax/losses", "optax/schedules", "optax/transforms"]


def prepare(folder: Path) -> tuple[Path, Path, dict[str, str]]:
    """The project's folder, a Python that can test it, and the environment to run in."""
    sdist = real.wheel("optax==0.2.9", "3.12", sdist=True)
    with tarfile.open(sdist) as archive:
        archive.extractall(folder, **({"filter": "data"} if sys.version_info >= (3, 12) else {}))
    needs = ("jax[tpu]==0.12.1", "absl-py", "scipy", "scikit-learn", "pytest", "pytest-xdist")
    python = real.venv("optax", real.python("3.12"), *needs)
    env = {**os.environ, "ACCELCI_CACHE_DIR": str(folder / "cache"), "TPU_SKIP_MDS_QUERY": "1"}
    return folder / "optax-0.2.9", python, env | {"JAX_PLATFORMS": "cpu"}
