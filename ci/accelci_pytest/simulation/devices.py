"""Add the simulated devices to JAX, with the attributes that the level describes."""

import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.extend.backend import register_backend_factory

from accelci_pytest.protocol import SimulationPlan
from accelci_pytest.simulation.jax_internals import devices
from accelci_pytest.simulation.jax_internals.lowering import BackendProxy
from accelci_pytest.simulation.level import Description
from accelci_pytest.simulation.memory import Hbm

_PLATFORM_WITHOUT_IDENTITY = "simulated_tpu"
_NOTHING: Mapping[str, Any] = {}


class SimulatedDevices:
    """The devices of a second CPU client, separate from `jax.devices("cpu")` as a TPU's are."""

    def __init__(self, count: int, plan: SimulationPlan, description: Description) -> None:
        """`count` is the number of devices that this process has."""
        self._count, self._plan, self.description = count, plan, description
        self._numbers: dict[int, int] = {}
        self.has_identity = False
        self.client: Any = None
        self._of_devices: dict[int, Mapping[str, Any]] = {}
        self._of_client: Mapping[str, Any] = {}

    def give_identity(self) -> None:
        # The CPU's ids jump from one process to the next, whereas a TPU's are consecutive.
        ids_too = self._plan.chips_of_process is not None
        devices.override_attributes(self._device_answers, self._client_answers, ids_too)
        self.has_identity = True

    def register(self, on_start: Callable[[], None]) -> None:
        is_one_of_several = self._plan.chips_of_process is not None
        factory = devices.cpu_client_factory(self._count, is_one_of_several)
        platform = "tpu" if self.has_identity else _PLATFORM_WITHOUT_IDENTITY

        def start() -> Any:
            on_start()
            self._adopt(factory())
            return self.client

        register_backend_factory(platform, start, fail_quietly=False)
        jax.config.update("jax_platforms", f"{platform},cpu")

    def number_of(self, device_id: int) -> int:
        """Return the TPU's number for the device whose `id` attribute has this value."""
        return device_id if self.has_identity else self._numbers[device_id]

    def _in_order_of_processes(self, described: Description) -> list[int]:
        """List the TPU's numbers of the first process's devices, then the second's, and so on."""
        numbers = range(len(described.devices))
        if (sides := self._plan.chips_of_process) is None:
            return list(numbers)
        boxes = [list(map(operator.floordiv, d["coords"], sides)) for d in described.devices]
        return sorted(numbers, key=lambda number: boxes[number][::-1])

    def _adopt(self, client: Any) -> None:
        self.client = client
        self._devices = client.devices()  # Kept alive, since their `id()` is used as a key.
        self.as_cpu = BackendProxy(client, platform="cpu")
        described = self.description
        limit = described.devices[0].get("device_memory_bytes_limit", self._plan.tpu.hbm)
        self.hbm = Hbm(functools.partial(devices.live_buffers, client), limit)
        version = described.platform_version
        self._of_client = {"platform": "tpu", "_raw_platform": "tpu", "platform_version": version}
        self.as_tpu = BackendProxy(client, **self._of_client)
        in_order = sorted(self._devices, key=devices.own_id)
        for device, number in zip(in_order, self._in_order_of_processes(described), strict=False):
            self._numbers[devices.own_id(device)] = number
            long_name, short_name = described.names[number]
            process = device.process_index
            long_name = re.sub(r"process_index=\d+", f"process_index={process}", long_name)
            short_name = re.sub(r"process=\d+", f"process={process}", short_name)
            self._of_devices[id(device)] = {
                **described.devices[number],
                "id": number,
                "__repr__": functools.partial(str, long_name),
                "__str__": functools.partial(str, short_name),
                "memory_stats": functools.partial(self.hbm.statistics, device),
            }

    def _device_answers(self, device: Any) -> Mapping[str, Any]:
        return self._of_devices.get(id(device), _NOTHING) if self.has_identity else _NOTHING

    def _client_answers(self, client: Any) -> Mapping[str, Any]:
        return self._of_client if self.has_identity and client is self.client else _NOTHING
