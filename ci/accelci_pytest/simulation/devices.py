"""This module adds the simulated devices to JAX, with the answers of libtpu's topology."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.extend.backend import register_backend_factory

from accelci_pytest.simulation.answers import Description
from accelci_pytest.simulation.jax_internals import devices
from accelci_pytest.simulation.jax_internals.lowering import PosingBackend
from accelci_pytest.simulation.memory import Hbm

_PLATFORM_WITHOUT_IDENTITY = "simulated_tpu"
_NOTHING: Mapping[str, Any] = {}


class SimulatedDevices:
    """They have a client of their own, apart from `jax.devices("cpu")` as on a TPU's host."""

    def __init__(self, count: int, hbm: int, description: Description | None) -> None:
        """Without a description, the devices cannot answer as a TPU's."""
        self._count, self._hbm, self.description = count, hbm, description
        self.has_identity = False
        self.client: Any = None
        self._of_devices: dict[int, Mapping[str, Any]] = {}
        self._of_client: Mapping[str, Any] = {}

    def give_identity(self) -> None:
        devices.replace_answers(self._device_answers, self._client_answers)
        self.has_identity = True

    def register(self, on_start: Callable[[], None]) -> None:
        factory = devices.cpu_client_factory(self._count)
        platform = "tpu" if self.has_identity else _PLATFORM_WITHOUT_IDENTITY

        def start() -> Any:
            on_start()
            self._adopt(factory())
            return self.client

        register_backend_factory(platform, start, fail_quietly=False)
        jax.config.update("jax_platforms", f"{platform},cpu")

    def _adopt(self, client: Any) -> None:
        self.client, self._devices = client, client.devices()  # The list keeps their ids unique.
        self.as_cpu = PosingBackend(client, platform="cpu")
        described = self.description
        first = described.devices[0] if described else _NOTHING
        self.hbm = Hbm(client, first.get("device_memory_bytes_limit", self._hbm))
        if described is None:
            return
        version = described.platform_version
        self._of_client = {"platform": "tpu", "_raw_platform": "tpu", "platform_version": version}
        self.as_tpu = PosingBackend(client, **self._of_client)
        self._of_devices = {
            id(device): {
                **attributes,
                "__repr__": functools.partial(str, names[0]),
                "__str__": functools.partial(str, names[1]),
                "memory_stats": functools.partial(self.hbm.statistics, device),
            }
            for device, attributes, names in zip(
                self._devices, described.devices, described.names, strict=False
            )
        }

    def _device_answers(self, device: Any) -> Mapping[str, Any]:
        return self._of_devices.get(id(device), _NOTHING) if self.has_identity else _NOTHING

    def _client_answers(self, client: Any) -> Mapping[str, Any]:
        return self._of_client if self.has_identity and client is self.client else _NOTHING
