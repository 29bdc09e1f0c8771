"""Read the arguments and results of a lowered program, and find how they are sharded."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxlib import xla_client
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import sdy

_DONATED = ("jax.buffer_donor", "tf.aliasing_output")


class Value(NamedTuple):
    """An argument or a result. Its sizes are in bytes."""

    whole_size: int
    shard_size: int  # As if it were split over all devices, unless the sharding is known.
    memory_kind: str
    is_donated: bool
    sharding: Any = None

    @property
    def serialised_sharding(self) -> bytes:
        sharding = self.sharding or xla_client.HloSharding.replicate()
        return bytes(sharding.to_proto().SerializeToString())


Signature = tuple[list[Value], list[Value]]


def of(module: Any, devices: int) -> Signature:
    return _read(module.operation, devices, finds_shardings=False)


def with_shardings(module: Any, devices: int) -> Signature:
    """Let Shardy choose the shardings that the program leaves open, as it does for any backend."""
    if devices == 1:
        return of(module, devices)
    with module.context:
        copy = module.operation.clone(ip=False)
        if _uses_shardy(copy):
            passmanager.PassManager.parse("builtin.module(sdy-propagation-pipeline)").run(copy)
        return _read(copy, devices, finds_shardings=True)


def as_partitioned(module: Any, of_one_device: Any) -> Signature:
    """Take the size of each shard from the module for one device, which may have more results."""
    arguments, results = (
        [whole._replace(shard_size=parts[n].whole_size) for n, whole in enumerate(wholes)]
        for wholes, parts in zip(of(module, 1), of(of_one_device, 1), strict=True)
    )
    return arguments, results


def _uses_shardy(module: Any) -> bool:
    return any(each.operation.name == "sdy.mesh" for each in module.regions[0].blocks[0])


def _read(module: Any, devices: int, finds_shardings: bool) -> Signature:
    symbols = ir.SymbolTable(module)
    main = symbols["main"].attributes
    function = ir.FunctionType(ir.TypeAttr(main["function_type"]).value)
    is_propagated = finds_shardings and _uses_shardy(module)

    def value(kind: Any, attributes: Mapping[str, Any]) -> Value:
        shape, size = shape_and_size(kind)
        sharding = _sharding(attributes, len(shape), symbols) if finds_shardings else None
        parts = devices
        if sharding is not None:
            tiles = [] if sharding.is_replicated() else sharding.tile_assignment_dimensions()
            parts = math.prod(tiles[: len(shape)])
        elif is_propagated:  # Shardy leaves what is replicated without an attribute.
            parts = 1
        memory = attributes.get("mhlo.memory_kind")
        is_donated = any(name in attributes for name in _DONATED)
        return Value(
            size, size // parts, memory.value if memory else "device", is_donated, sharding
        )

    def values(kinds: Any, key: str) -> list[Value]:
        lists = main[key] if key in main else [()] * len(kinds)
        return [value(kind, as_dict(each)) for kind, each in zip(kinds, lists, strict=True)]

    return values(function.inputs, "arg_attrs"), values(function.results, "res_attrs")


def as_dict(attributes: Any) -> dict[str, Any]:
    entries = (attributes[index] for index in range(len(attributes)))
    return {entry.name: entry.attr for entry in entries}


def shape_and_size(kind: Any) -> tuple[list[int], int]:
    if not isinstance(kind, ir.RankedTensorType):  # A token takes no memory.
        return [], 0
    # The names are like bf16, ui4, f8E4M3FN and complex<f32>. A boolean, i1, takes a byte.
    name = str(kind.element_type)
    bits = 8 if name == "i1" else int(re.findall(r"\d+", name)[0]) * (2 if "complex" in name else 1)
    return kind.shape, math.prod(kind.shape) * bits // 8


def _sharding(attributes: Mapping[str, Any], rank: int, symbols: Any) -> Any:
    if "mhlo.sharding" in attributes:  # Without Shardy, only those that the user gave are known.
        return xla_client.HloSharding.from_string(attributes["mhlo.sharding"].value)
    if "sdy.sharding" not in attributes:
        return None
    given = sdy.TensorShardingAttr(attributes["sdy.sharding"])
    mesh = given.mesh_or_ref
    if isinstance(mesh, ir.FlatSymbolRefAttr):
        mesh = symbols[mesh.value].attributes["mesh"]
    mesh = sdy.MeshAttr(mesh)
    sizes = {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, mesh.axes)}
    spec = [
        tuple(sdy.AxisRefAttr(axis).name for axis in sdy.DimensionShardingAttr(each).axes) or None
        for each in given.dimension_shardings
    ]
    if not any(spec):
        return xla_client.HloSharding.replicate()
    import jax  # The backlog process seldom needs it.

    named = jax.sharding.NamedSharding(
        jax.sharding.AbstractMesh(tuple(sizes.values()), tuple(sizes)),
        jax.sharding.PartitionSpec(*spec),
        _logical_device_ids=tuple(mesh.device_ids) or None,
    )
    return named._to_xla_hlo_sharding(rank)
