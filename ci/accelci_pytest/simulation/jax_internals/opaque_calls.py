"""Turn kernels, and whatever else only a TPU knows, into calls that the CPU can compile.

Such a call keeps the operands and results of what it replaces, and says what that was.
"""

import functools
import json
from typing import Any, NamedTuple

from jax._src.lib import lapack, xla_client
from jax._src.lib.mlir import ir

KERNEL = "tpu_custom_call"
_OPAQUE = "accelci_opaque"
_SHARDINGS = ("Sharding", "SPMD", "xla.sdy.")
_PORTABLE = (*_SHARDINGS, "mhlo.")  # Every compiler knows the targets that start so.
# The calls that only say where or how their operand is stored.
_ANNOTATIONS = ("annotate_device_placement", "LayoutConstraint")
_STORAGE_ATTRIBUTES = ("mhlo.memory_kind", "mhlo.layout_mode")
_KEPT_ATTRIBUTES = ("sdy.sharding", "mhlo.sharding", "sdy.sharding_rule", "output_operand_aliases")


class CustomCall(NamedTuple):
    target: str
    cost_estimate: tuple[int, int] | None = None  # A kernel's FLOPs and bytes, if it gives them.

    @property
    def is_annotation(self) -> bool:
        return self.target in _ANNOTATIONS or self.target.startswith(_SHARDINGS)


HOST_TRANSFER = CustomCall("a transfer to or from the host")


def read(operation: Any) -> CustomCall:
    """Describe a custom call, or what an opaque call has replaced."""
    target = operation.attributes["call_target_name"].value
    if target == _OPAQUE:
        replaced, estimate = json.loads(operation.attributes["backend_config"]["replaced"].value)
        return CustomCall(replaced, estimate and tuple(estimate))
    if target != KERNEL:
        return CustomCall(target)
    config = json.loads(operation.attributes["backend_config"].value)["custom_call_config"]
    estimate = config.get("cost_estimate")
    return CustomCall(
        target, estimate and (int(estimate["flops"]), int(estimate["bytes_accessed"]))
    )


@functools.cache
def _register() -> None:
    """The compiler wants a handler for each call. Any will do, since none is ever run."""
    _, handler, api_version = next(each for each in lapack.registrations()["cpu"] if each[2])
    xla_client.register_custom_call_target(_OPAQUE, handler, "cpu", api_version)


def replace_tpu_calls(module: Any) -> None:
    with module.context:
        for operation in _find(module, "stablehlo.custom_call"):
            if (call := read(operation)).target in _ANNOTATIONS:
                _replace(operation, operation.operands)
            elif not call.target.startswith(_PORTABLE):
                _make_opaque(operation, call)
        for operation in _find(module, "stablehlo.send", "stablehlo.recv"):
            _make_opaque(operation, HOST_TRANSFER)
        _forget_storage(ir.SymbolTable(module.operation)["main"].attributes)


def replace_ragged_dots(module: Any) -> bool:
    """Return whether there were any."""
    with module.context:
        for operation in (found := _find(module, "chlo.ragged_dot")):
            _make_opaque(operation, CustomCall("ragged_dot"))
    return bool(found)


def _find(module: Any, *names: str) -> list[Any]:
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
    _register()
    given = operation.attributes
    attributes = {name: given[name] for name in _KEPT_ATTRIBUTES if name in given}
    attributes |= {
        "call_target_name": ir.StringAttr.get(_OPAQUE),
        "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
        "backend_config": ir.DictAttr.get({"replaced": ir.StringAttr.get(json.dumps(call))}),
    }
    if "has_side_effect" in given:
        attributes["has_side_effect"] = given["has_side_effect"]
    opaque = ir.Operation.create(
        "stablehlo.custom_call",
        results=[result.type for result in operation.results],
        operands=list(operation.operands),
        attributes=attributes,
        loc=operation.location,
        ip=ir.InsertionPoint(operation),
    )
    _replace(operation, opaque.results)


def _forget_storage(main: Any) -> None:
    for key in ("arg_attrs", "res_attrs"):
        if key in main:
            main[key] = ir.ArrayAttr.get(list(map(_without_storage, main[key])))


def _without_storage(attributes: Any) -> Any:
    entries = (attributes[index] for index in range(len(attributes)))
    return ir.DictAttr.get({e.name: e.attr for e in entries if e.name not in _STORAGE_ATTRIBUTES})
