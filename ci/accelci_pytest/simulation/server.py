"""The process that loads libtpu, to keep its crashes, logs and signal handlers out of tests."""

import functools
import sys
from multiprocessing.connection import Connection
from typing import Any

from accelci_pytest.simulation import jax_internals


@functools.cache
def _devices(topology: str, **options: Any) -> list[Any]:
    from jax.experimental import topologies

    described = topologies.get_topology_desc(topology, "tpu", **options)
    return sorted(described.devices, key=lambda device: int(device.id))


def _compile(devices: list[Any], code: bytes, shardy: bool) -> dict[str, Any]:
    import numpy as np

    options = jax_internals.compile_options(np.array([[device.id for device in devices]]))
    build = options.executable_build_options
    build.use_shardy_partitioner = shardy
    build.allow_spmd_sharding_propagation_to_output = [True]
    build.allow_spmd_sharding_propagation_to_parameters = [True]
    try:
        executable = jax_internals.compile_module(code, devices, options)
    except RuntimeError as error:
        return {"rejection": str(error)}
    stats = executable.get_compiled_memory_stats()
    parts = ("argument", "output", "temp", "alias", "generated_code")
    return {"memory": {part: getattr(stats, f"{part}_size_in_bytes") for part in parts}}


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    topology = {k: tuple(v) if isinstance(v, list) else v for k, v in request["topology"].items()}
    devices = _devices(**topology)
    if "code" in request:
        return _compile(devices[: request["devices"]], request["code"], request["shardy"])
    first = devices[0]
    return {
        "platform_version": first.client.platform_version,
        "device_kind": first.device_kind,
        "num_cores": first.num_cores,
    }


def main(connection: Connection) -> None:
    while True:
        try:
            request = connection.recv()
        except (EOFError, OSError):
            return
        try:
            connection.send(_answer(request))
        except Exception as error:
            connection.send({"unusable": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
