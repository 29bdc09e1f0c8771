"""Find the kernels of a lowered program, and the instructions that libtpu may refuse."""

from collections.abc import Collection
from typing import Any

from jaxlib import xla_client
from jaxlib.mlir import ir

from accelci_pytest.simulation.contents import Instruction, Kernel, ProgramContents
from accelci_pytest.simulation.findings import as_reason
from accelci_pytest.simulation.jax_internals import lowering, mosaic, opaque_calls
from accelci_pytest.simulation.jax_internals.dead_code import CASE, DeadCode

_CUSTOM_CALL = "stablehlo.custom_call"


def contents_of(module: Any, wanted: Collection[str] = ()) -> ProgramContents:
    """List a module's kernels, and the instructions whose names are in `wanted`."""
    kernels, instructions, unreadable = list[Kernel](), list[Instruction](), list[str]()
    seen: set[Any] = set()
    for operation in _live_operations(module, {_CUSTOM_CALL, *wanted}):
        is_call = operation.name == _CUSTOM_CALL
        target = operation.attributes["call_target_name"].value if is_call else ""
        if target != opaque_calls.KERNEL:
            if operation.name in wanted:
                elements, location = mosaic.elements_of(operation), str(operation.location)
                instructions.append(Instruction(operation.name, elements, location, target))
        elif (config := operation.attributes["backend_config"]) not in seen:
            seen.add(config)
            try:
                found, within = mosaic.read(operation, wanted)
            except (ir.MLIRError, LookupError, AttributeError, TypeError, ValueError) as error:
                unreadable.append(as_reason(f"{type(error).__name__}: {error}"))
            else:
                kernels += found
                instructions += within
    return ProgramContents(kernels, instructions, unreadable)


def _live_operations(module: Any, names: Collection[str]) -> list[Any]:
    found = opaque_calls.find(module, CASE, *names)
    operations = [operation for operation in found if operation.name != CASE]
    if not operations or len(operations) == len(found):
        return operations
    dead = DeadCode(module, names)
    return [operation for operation in operations if operation not in dead]


def is_registered_for_tpu(target: str) -> bool:
    # jaxlib queues a platform's custom call targets until that platform's plugin loads.
    waiting = getattr(xla_client, "_custom_callback", {})
    return any(target == name for key in ("tpu", "TPU") for name, *_ in waiting.get(key, ()))


def computes_on_host(module: Any) -> bool:
    return '_xla_compute_type = "host"' in lowering.text_of(module)
