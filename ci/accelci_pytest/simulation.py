"""Making CPU devices stand in for TPU chips."""

import functools
import importlib

from accelci_pytest.imports import after_import


def interpret_pallas() -> None:
    for pallas in ("jax.pallas", "jax.experimental.pallas"):
        after_import(pallas, functools.partial(_force_interpret_mode, pallas))


@functools.cache
def _force_interpret_mode(pallas: str) -> None:
    tpu = importlib.import_module(f"{pallas}.tpu")
    # A JAX too old to have it refuses TPU kernels on a CPU with a message of its own.
    if hasattr(tpu, "set_tpu_interpret_mode"):
        tpu.set_tpu_interpret_mode()
