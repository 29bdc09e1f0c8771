"""Making CPU devices stand in for TPU chips."""

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from accelci_pytest import jax_hooks
from accelci_pytest.imports import after_import

PLATFORM = "simulated_tpu"


class Simulation:
    def __init__(self, devices: int) -> None:
        self.devices = devices
        self.is_separate = False
        self.client: Any = None

    def start(self, then: Callable[[], None] = lambda: None) -> None:
        """Once the tests import JAX."""
        after_import("jax", lambda: self._add_platform(then))
        for pallas in ("jax.pallas", "jax.experimental.pallas"):
            after_import(pallas, functools.partial(_force_interpret_mode, pallas))

    def _add_platform(self, then: Callable[[], None]) -> None:
        """A client of their own keeps the chips apart from `jax.devices("cpu")`, as on a TPU."""
        import jax

        # An older JAX is left with its ordinary CPU devices, and the compile check says so.
        with contextlib.suppress(ImportError, AttributeError, TypeError, RuntimeError):
            from jax.extend.backend import register_backend_factory

            make = functools.partial(self._make_client, jax_hooks.cpu_client_factory(self.devices))
            register_backend_factory(PLATFORM, make, fail_quietly=False)
            jax.config.update("jax_platforms", f"{PLATFORM},cpu")
            self.is_separate = True
            if importlib.util.find_spec("libtpu"):
                jax_hooks.open_version_gates()
        then()

    def _make_client(self, factory: Callable[[], Any]) -> Any:
        self.client = factory()
        return self.client


@functools.cache
def _force_interpret_mode(pallas: str) -> None:
    """For kernels that choose none themselves: the two interpreters do not accept the same code."""
    module: Any = importlib.import_module(pallas)
    tpu = importlib.import_module(f"{pallas}.tpu")
    call, mode = module.pallas_call, getattr(tpu, "InterpretParams", lambda: True)()
    # JAX 0.6, the last for Python 3.10, has no global switch.
    if has_switch := hasattr(tpu, "set_tpu_interpret_mode"):
        tpu.set_tpu_interpret_mode(mode)

    @functools.wraps(call)
    def interpreted(*args: Any, interpret: object = False, **kwargs: Any) -> Any:
        if not interpret:
            return call(*args, interpret=False if has_switch else mode, **kwargs)
        with jax_hooks.without_interpret_mode(only=mode):
            return call(*args, interpret=interpret, **kwargs)

    module.pallas_call = interpreted
