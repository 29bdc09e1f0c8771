"""A slice of optax's tests, and a venv for it."""

import tarfile

from support import real

PATHS = ["optax/losses", "optax/schedules", "optax/transforms"]


def unpack(folder):
    with tarfile.open(real.wheel("optax==0.2.9", "3.12", sdist=True)) as archive:
        archive.extractall(folder, filter="data")
    return folder / "optax-0.2.9"


def python(jax):
    needs = (jax, "flax", "absl-py", "scikit-learn", "pytest", "pytest-xdist")
    return real.venv("optax-libtpu" if "[tpu]" in jax else "optax", real.python("3.12"), *needs)
