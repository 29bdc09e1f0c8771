"""Load libtpu in a process of its own, to keep its crashes, logs and signals out of the tests."""

import functools
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from accelci_pytest.simulation.level import CompileSettings, Description, Refused
from accelci_pytest.simulation.libtpu import collectives
from accelci_pytest.simulation.libtpu.answers import Accepted, Listing

_DEVICE_ATTRIBUTES = (
    "platform",
    "device_kind",
    "coords",
    "core_on_chip",
    "num_cores",
    "device_memory_bytes_limit",
)


@dataclass(frozen=True)
class CompilerRequest:
    """A program to compile or, without code, a request for the TPU's description."""

    topology: Mapping[str, Any]
    code: bytes | None = None
    settings: CompileSettings | None = None
    wants_listing: bool = False


@functools.cache
def _devices(topology: str, **options: Any) -> list[Any]:
    from jax.experimental import topologies

    described = topologies.get_topology_desc(topology, "tpu", **options)
    return sorted(described.devices, key=lambda device: int(device.id))


def _describe(devices: list[Any]) -> Description:
    import jax

    first = jax.sharding.SingleDeviceSharding(devices[0])
    shapes = (jax.ShapeDtypeStruct(shape, "float32", sharding=first) for shape in [(8, 8), (8,)])
    product = jax.jit(jax.numpy.matmul).lower(*shapes).compile().as_text()
    return Description(
        devices[0].client.platform_version,
        [{n: getattr(d, n) for n in _DEVICE_ATTRIBUTES if hasattr(d, n)} for d in devices],
        [(repr(device), str(device)) for device in devices],
        matrix_unit_takes_vectors=" convolution(" in product,
    )


def _text_of(executable: Any) -> str:
    return "\n\n".join(module.to_string() for module in executable.hlo_modules())


def _accepted(executable: Any, has_several_devices: bool) -> Accepted:
    work = executable.cost_analysis()
    stats = executable.get_compiled_memory_stats()
    inputs, outputs = executable.get_parameter_shardings(), executable.get_output_shardings()
    return Accepted(
        {name: getattr(stats, name) for name in dir(stats) if name.endswith("_in_bytes")},
        [sharding.SerializeToString().hex() for sharding in inputs or ()],
        [sharding.SerializeToString().hex() for sharding in outputs or ()],
        executable.get_output_memory_kinds()[0],
        {name: work.get(name, 0) for name in ("flops", "bytes accessed", "optimal_seconds")},
        collectives.in_program(_text_of(executable)) if has_several_devices else [],
    )


def _answer(request: CompilerRequest) -> Description | Accepted | Listing | Refused:
    from accelci_pytest.simulation.jax_internals import ahead_of_time

    devices = _devices(**request.topology)
    if request.code is None or request.settings is None:
        return _describe(devices)
    try:
        executable = ahead_of_time.compile_module(request.code, devices, request.settings)
    except RuntimeError as error:
        return Refused(str(error))
    if request.wants_listing:
        return Listing(_text_of(executable), executable.cost_analysis())
    return _accepted(executable, len(request.settings.device_ids) > 1)


def serve(connection: Connection) -> None:
    """Answer each request. An answer of type `str` says why libtpu is unusable."""
    while True:
        try:
            request = connection.recv()
        except (EOFError, OSError):
            return
        try:
            connection.send(_answer(request))
        except Exception as error:
            connection.send(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
