"""Replace kernels and other TPU-only operations by opaque calls that any compiler accepts.

Such a call keeps the operands and results of what it replaces, and records what that was.
"""

import json
import re
from typing import Any, NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from accelci_pytest.simulation.jax_internals import signature

KERNEL = "tpu_custom_call"
_OPAQUE = "accelci_opaque"
_SHARDINGS = ("Sharding", "SPMD", "xla.sdy.")
_PORTABLE = (*_SHARDINGS, "mhlo.")  # Prefixes of the targets that every compiler accepts.
# The calls that only say where or how their operand is stored.
_ANNOTATIONS = ("annotate_device_placement", "LayoutConstraint")
_IN_GROUPS = tuple(
    f"stablehlo.{name}" for name in ("all_gather", "all_reduce", "all_to_all", "reduce_scatter")
)
_STORAGE_ATTRIBUTES = ("mhlo.memory_kind", "mhlo.layout_mode")
_KEPT_ATTRIBUTES = (
    "sdy.sharding",
    "mhlo.sharding",
    "sdy.sharding_rule",
    "output_operand_aliases",
    "has_side_effect",
)


class CustomCall(NamedTuple):
    target: str
    cost_estimate: tuple[int, int] | None = None  # A kernel's FLOPs and bytes, if it gives them.

    @property
    def is_annotation(self) -> bool:
        return self.target in _ANNOTATIONS or self.target.startswith(_SHARDINGS)


# A send or a receive takes this name, as Shardy keeps no other effectful call on its one device.
HOST_TRANSFER = CustomCall("xla_ffi_python_cpu_callback")
STOP = CustomCall("the stop before machine code")


def read(operation: Any) -> CustomCall:
    """Describe a custom call, or what an opaque call has replaced."""
    target = operation.attributes["call_target_name"].value
    if target == _OPAQUE:
        replaced, estimate = json.loads(operation.attributes["backend_config"]["replaced"].value)
        return CustomCall(replaced, tuple(estimate) if estimate else None)
    if target != KERNEL:
        return CustomCall(target)
    config = json.loads(operation.attributes["backend_config"].value)["custom_call_config"]
    if estimate := config.get("cost_estimate"):
        return CustomCall(target, (int(estimate["flops"]), int(estimate["bytes_accessed"])))
    return CustomCall(target)


def _sends_nothing(collective: Any, symbols: Any) -> bool:
    """Tell whether each device is alone in its group, as on a mesh axis of size 1."""
    groups = collective.attributes["replica_groups"]
    if isinstance(groups, ir.DenseElementsAttr):
        return bool(groups.type.shape[-1] == 1)
    # JAX 0.12 names a mesh and some of its axes.
    if not (named := re.search(r"mesh = @(\w+)", str(groups))):
        return False
    axes = map(sdy.MeshAxisAttr, sdy.MeshAttr(symbols[named[1]].attributes["mesh"]).axes)
    return all(axis.size == 1 for axis in axes if f'name = "{axis.name}"' in str(groups))


def replace_tpu_calls(module: Any) -> None:
    """Make TPU-only calls opaque, and drop operations that are free on a TPU but not a CPU."""
    with module.context:
        for operation in find(module, "stablehlo.custom_call"):
            if (call := read(operation)).target in _ANNOTATIONS:
                _replace(operation, operation.operands)
            elif not call.target.startswith(_PORTABLE):
                _make_opaque(operation, call)
        for operation in find(module, "stablehlo.send", "stablehlo.recv"):
            operation.attributes["has_side_effect"] = ir.BoolAttr.get(True)
            _make_opaque(operation, HOST_TRANSFER)
        symbols = ir.SymbolTable(module.operation)
        for operation in find(module, *_IN_GROUPS):
            if _sends_nothing(operation, symbols):
                _replace(operation, operation.operands)
        _forget_storage(symbols["main"].attributes)


def add_stop(module: Any) -> None:
    """Add a last result that comes from an opaque call. Without operands, it is scheduled early."""
    main = ir.SymbolTable(module.operation)["main"]
    block, attributes = main.regions[0].blocks[0], main.attributes
    with module.context, ir.Location.unknown():
        kind = ir.RankedTensorType.get([], ir.IntegerType.get_signless(1))
        stop = _opaque(STOP, [], [kind], {}, before=block.operations[0])
        end = block.operations[len(block.operations) - 1]
        returned = [*end.operands, *stop.results]
        ir.Operation.create("func.return", operands=returned, ip=ir.InsertionPoint(end))
        end.operation.erase()
        types = ([value.type for value in values] for values in (block.arguments, returned))
        attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
        if "res_attrs" in attributes:
            attributes["res_attrs"] = ir.ArrayAttr.get(
                [*attributes["res_attrs"], ir.DictAttr.get()]
            )


def find(module: Any, *names: str) -> list[Any]:
    found = []

    def visit(operation: Any) -> Any:
        if operation.name in names:
            found.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _replace(operation: Any, values: Any) -> None:
    for result, value in zip(operation.results, values, strict=True):
        result.replace_all_uses_with(value)
    operation.erase()


def _make_opaque(operation: Any, call: CustomCall) -> None:
    given = operation.attributes
    kept = {name: given[name] for name in _KEPT_ATTRIBUTES if name in given}
    kinds = [result.type for result in operation.results]
    _replace(operation, _opaque(call, list(operation.operands), kinds, kept, operation).results)


def _opaque(
    call: CustomCall, operands: list[Any], kinds: list[Any], more: dict[str, Any], before: Any
) -> Any:
    attributes = more | {
        "call_target_name": ir.StringAttr.get(call.target if call == HOST_TRANSFER else _OPAQUE),
        "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
        "backend_config": ir.DictAttr.get({"replaced": ir.StringAttr.get(json.dumps(call))}),
    }
    place = {"loc": before.location, "ip": ir.InsertionPoint(before)}
    return ir.Operation.create("stablehlo.custom_call", kinds, operands, attributes, **place)


def _forget_storage(main: Any) -> None:
    for key in ("arg_attrs", "res_attrs"):
        if key in main:
            main[key] = ir.ArrayAttr.get(list(map(_without_storage, main[key])))


def _without_storage(attributes: Any) -> Any:
    given = signature.as_dict(attributes)
    return ir.DictAttr.get({name: given[name] for name in given if name not in _STORAGE_ATTRIBUTES})
