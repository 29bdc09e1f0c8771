"""Make a second CPU client, whose devices report a TPU's attributes."""

import contextlib
import math
import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import cloud_tpu_init, distributed, xla_bridge
from jax._src.lib import _jax, xla_client

Answers = Callable[[Any], Mapping[str, Any]]

# A TPU's devices also have attributes that the class finds only through `__getattr__`.
_DEVICE_PROPERTIES = ("platform", "device_kind")
_DEVICE_METHODS = ("memory_stats", "__repr__", "__str__")
_CLIENT_PROPERTIES = ("platform", "_raw_platform", "platform_version")
_TPU_INFO_MODULES = ("jax._src.tpu_info", "jax._src.pallas.mosaic.tpu_info")
_OWN_ID = vars(xla_client.Device)["id"]
_LOOPBACK = "127.0.0.1"


def cpu_client_factory(devices: int, is_one_of_several: bool) -> Callable[[], Any]:
    make = xla_client.make_cpu_client
    if not is_one_of_several:
        return lambda: make(num_devices=devices)

    def join_the_other_processes() -> Any:
        job = distributed.global_state
        if job.client is None:  # An MPI rank need not have joined a JAX job.
            return make(num_devices=devices)
        return make(
            num_devices=devices,
            distributed_client=job.client,
            node_id=job.process_id,
            num_nodes=job.num_processes,
            collectives=_jax.make_gloo_tcp_collectives(job.client, hostname=_LOOPBACK),
            **_transfers_between_hosts(),
        )

    # Two CPU clients of one job would claim the same keys at the coordinator.
    xla_bridge.register_backend_factory("cpu", make, priority=0, fail_quietly=False)
    return join_the_other_processes


def _transfers_between_hosts() -> dict[str, Any]:
    """Return the client options for copies between hosts, for which the CPU needs sockets."""
    make_factory = getattr(xla_bridge, "_make_transfer_server_factory", None)
    if make_factory is None:  # JAX 0.6 has no such copies.
        return {}
    if not xla_bridge.CROSS_HOST_TRANSFER_SOCKET_ADDRESS.value:
        with socket.create_server((_LOOPBACK, 0)) as free:  # JAX would tell its peers of port 0.
            address = f"{_LOOPBACK}:{free.getsockname()[1]}"
        jax.config.update("jax_cross_host_transfer_socket_address", address)
        jax.config.update("jax_cross_host_transport_addresses", f"{_LOOPBACK}:0")
    return {"transfer_server_factory": make_factory()}


def own_id(device: Any) -> int:
    """Return jaxlib's id of a device, even if `device.id` is overridden."""
    return int(_OWN_ID.__get__(device))


def assign_by_own_ids(options: Any, devices: Sequence[Any]) -> None:
    """Put jaxlib's device ids in the compile options, where JAX has put the overridden ones."""
    ids, given = list(map(own_id, devices)), options.device_assignment
    if given and ids != [device.id for device in devices]:
        grid = np.reshape(ids, (given.replica_count(), given.computation_count()))
        options.device_assignment = xla_client.DeviceAssignment.create(grid)


def open_version_gates() -> None:
    """Make `is_libtpu_at_least` check libtpu's version. Off a TPU, it always returns True."""
    if hasattr(cloud_tpu_init, "is_libtpu_at_least"):  # JAX 0.6 would ask the backend for a date.
        cloud_tpu_init.running_in_cloud_tpu_vm = True
        with _same_library_path():
            cloud_tpu_init.maybe_import_libtpu()


@contextlib.contextmanager
def _same_library_path() -> Iterator[None]:
    """Keep `import libtpu` from exporting a variable that the tests' subprocesses would follow."""
    was_set = "TPU_LIBRARY_PATH" in os.environ
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop("TPU_LIBRARY_PATH", None)


def override_attributes(of_device: Answers, of_client: Answers, ids_too: bool) -> None:
    """Override attributes of jaxlib's devices and clients.

    `of_device` and `of_client` return an object's overrides by name, with a function for a method.
    """
    device, client = xla_client.Device, xla_client.Client
    device_properties = (*_DEVICE_PROPERTIES, "id") if ids_too else _DEVICE_PROPERTIES
    for kind, names, answers in (
        (device, device_properties, of_device),
        (client, _CLIENT_PROPERTIES, of_client),
    ):
        for name in names:
            if name in vars(kind):
                setattr(kind, name, property(_answering(name, vars(kind)[name].__get__, answers)))
    for name in _DEVICE_METHODS:
        method = _answering(name, vars(device)[name].__get__, of_device)
        setattr(device, name, lambda self, method=method: method(self)())
    own_getattr = device.__getattr__

    def get_attribute(self: Any, name: str) -> Any:
        answers = of_device(self)
        return answers[name] if name in answers else own_getattr(self, name)

    device.__getattr__ = get_attribute


def _answering(name: str, own: Callable[[Any], Any], answers: Answers) -> Callable[[Any], Any]:
    def answer(self: Any) -> Any:
        given = answers(self)
        return given[name] if name in given else own(self)

    return answer


@contextlib.contextmanager
def as_chip(kind: str, cores: int) -> Iterator[None]:
    """Make Pallas see this chip within the block, whatever the default device is."""
    answers = {"get_device_kind": lambda: kind, "get_num_device_cores": lambda: cores}
    with contextlib.ExitStack() as undo:
        for module in filter(None, map(sys.modules.get, _TPU_INFO_MODULES)):
            for name in answers.keys() & vars(module).keys():
                undo.callback(setattr, module, name, getattr(module, name))
                undo.callback(module.get_tpu_info.cache_clear)
                module.get_tpu_info.cache_clear()
                setattr(module, name, answers[name])
        yield


@contextlib.contextmanager
def traced_for_chip(kind: str, cores: int) -> Iterator[None]:
    """Trace for this chip within the block."""
    asks_the_chip = any(name in sys.modules for name in _TPU_INFO_MODULES)
    with contextlib.ExitStack() as undo:
        if asks_the_chip and jax.devices()[0].device_kind != kind:
            jax.clear_caches()  # The chip is not in the keys of JAX's tracing caches.
            undo.callback(jax.clear_caches)
        undo.enter_context(as_chip(kind, cores))
        yield


def shard_bytes(array: Any, sharding: Any) -> int:
    return int(math.prod(sharding.shard_shape(array.shape)) * array.dtype.itemsize)


def live_buffers(client: Any) -> Iterator[tuple[Any, int, int]]:
    """Yield the device, the address and the bytes of each shard in device memory."""
    for array in client.live_arrays():
        if array.is_deleted() or array.sharding.memory_kind != "device":
            continue
        size = shard_bytes(array, array.sharding)
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # A failed program has no result.
            for shard in array._arrays:
                yield shard.device, shard.unsafe_buffer_pointer(), size
