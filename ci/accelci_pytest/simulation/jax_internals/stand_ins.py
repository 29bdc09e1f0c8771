"""Return zeros in place of the results of a program that the CPU does not run."""

import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax._src import core, dtypes, sharding_impls
from jax._src.interpreters import pxla
from jax._src.lib import xla_client

from accelci_pytest.simulation.level import Placement


class StandInExecutable:
    """An executable that only reports a TPU's shardings, so later programs match a TPU's too."""

    def __init__(self, placement: Placement, devices: Sequence[Any]) -> None:
        self._placement = placement
        self._devices = devices

    def local_devices(self) -> list[Any]:
        return [d for d in self._devices if d.process_index == d.client.process_index()]

    def get_parameter_shardings(self) -> list[Any]:
        return list(map(_sharding, self._placement.input_shardings))

    def get_output_shardings(self) -> list[Any]:
        return list(map(_sharding, self._placement.output_shardings))

    def get_output_memory_kinds(self) -> list[Sequence[str]]:
        return [self._placement.output_memory_kinds]


def _sharding(serialised: bytes) -> Any:
    sharding = xla_client.OpSharding()
    sharding.ParseFromString(serialised)
    return sharding


def results_of(call: Any) -> list[Any]:
    outputs = call.out_handler
    results = [
        handler(_zeros(aval, sharding))
        for handler, aval, sharding in zip(
            outputs.handlers, outputs.out_avals, outputs.out_shardings, strict=True
        )
    ]
    if call.mut is None:
        return results
    # The other results would be the new contents of mutable arrays, which keep their old ones.
    return [result for result, ref in zip(results, call.mut.out_mut, strict=True) if ref is None]


def _zeros(aval: Any, sharding: Any) -> Any:
    if aval is core.abstract_token or aval.dtype == dtypes.float0:
        aval = core.ShapedArray(getattr(aval, "shape", (0,)), np.bool_)
    elif dtypes.issubdtype(aval.dtype, dtypes.extended):
        aval, sharding = core.physical_aval(aval), sharding_impls.physical_sharding(aval, sharding)
    devices = sharding._addressable_device_assignment
    shards = [_untouched(sharding.shard_shape(aval.shape), aval.dtype) for _ in devices]
    return pxla.batched_device_put(aval, sharding, shards, devices)


def _untouched(shape: Sequence[int], dtype: Any) -> Any:
    """Map pages that take no memory until they are written, which JAX then uses without a copy."""
    count = math.prod(shape)
    pages = mmap.mmap(-1, max(count * dtype.itemsize, 1), flags=mmap.MAP_PRIVATE)
    zeros = np.frombuffer(pages, dtype, count).reshape(shape)
    zeros.flags.writeable = False
    return zeros
