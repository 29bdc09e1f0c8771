"""A slice of optax's tests, in a venv of its own. JAX_VERSION chooses its JAX."""

import os
import sys
from pathlib import Path

from _measure import LEVEL_OPTIONS, WITH_LIBTPU, seconds

from support import optax
from support.optax import PATHS

JAX = f"{'jax[tpu]' if WITH_LIBTPU else 'jax'}=={os.environ.get('JAX_VERSION', '0.11.0')}"


class Optax:
    def __init__(self, folder: Path) -> None:
        self.project, self.python = optax.unpack(folder), str(optax.python(JAX))
        self._env = {**os.environ, "TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}
        self.plain("--collect-only")  # Write the bytecode before any timing.

    def plain(self, *args: str) -> float:
        argv = [self.python, "-m", "pytest", *args, *PATHS]
        return seconds(argv, cwd=self.project, env=self._env)

    def accelci(self, cache: str, *options: str, **settings: str) -> float:
        argv = [sys.executable, "-m", "accelci", "test.tpu", "--python", self.python]
        argv += ["--workers", "2", "--simulate", "v5e-8", *LEVEL_OPTIONS, *options, "--", *PATHS]
        settings["ACCELCI_CACHE_DIR"] = str(self.project.parent / cache)
        return seconds(argv, cwd=self.project, env=self._env | settings)
