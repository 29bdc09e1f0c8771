"""Making CPU devices stand in for TPU chips."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from accelci_pytest.imports import after_import
from accelci_pytest.protocol import PluginPlan, SimulationWarning, TpuTarget
from accelci_pytest.simulation import jax_internals

PLATFORM = "simulated_tpu"


class Simulation:
    def __init__(self, plan: PluginPlan, tpu: TpuTarget) -> None:
        self._plan = plan
        self.tpu = tpu
        self.client: Any = None
        self.failure: str | None = None  # This says why the devices could not be set apart.

    def start(self, then: Callable[[], None] = lambda: None) -> None:
        """Install the simulated devices when the tests first import JAX, and then call `then`."""
        after_import("jax", lambda: self._add_platform(then))
        for pallas in ("jax.pallas", "jax.experimental.pallas"):
            after_import(pallas, functools.partial(_force_interpret_mode, pallas))

    def objection_to(self, device: Any) -> str | None:
        if self.failure or device.client is self.client:
            return None
        return (
            "JAX runs on the host's CPU, not on the simulated TPU, and would do so on a real "
            "one. Check conftest.py for jax_platforms or jax_platform_name."
        )

    def _add_platform(self, then: Callable[[], None]) -> None:
        """Give the chips a client of their own, apart from `jax.devices("cpu")` as on a TPU."""
        import jax

        try:
            from jax.extend.backend import register_backend_factory

            factory = jax_internals.cpu_client_factory(self._plan.devices or self.tpu.devices)
            make = functools.partial(self._make_client, factory)
            register_backend_factory(PLATFORM, make, fail_quietly=False)
            jax.config.update("jax_platforms", f"{PLATFORM},cpu")
            if self._plan.compiler:
                jax_internals.open_version_gates()
        except (ImportError, AttributeError, TypeError, RuntimeError) as error:
            self.failure = f"it cannot make a second CPU client ({type(error).__name__}: {error})"
            message = (
                f"The tests get the plain CPU devices of jax {jax.__version__}: {self.failure}"
            )
            self._plan.emit(SimulationWarning(message))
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
        with jax_internals.without_interpret_mode(only=mode):
            return call(*args, interpret=interpret, **kwargs)

    module.pallas_call = interpreted
