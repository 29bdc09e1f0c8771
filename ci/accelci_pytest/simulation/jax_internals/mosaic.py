"""Read a kernel from its custom call, in the serialised form that libtpu would get."""

import base64
import contextlib
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from jax._src.interpreters import mlir
from jax._src.lib import tpu
from jaxlib.mlir import ir
from jaxlib.mlir.passmanager import PassManager

from accelci_pytest.simulation.contents import (
    Allocation,
    Instruction,
    Kernel,
    MemorySpace,
    Scope,
)

_DESERIALISE = "mosaic-serde{serialize=false}"
# Mosaic also starts by folding constants and dropping what is unused.
_PASSES = f"{_DESERIALISE},canonicalize,cse"
_SPACES = {f"#tpu.memory_space<{space.value}>": space for space in MemorySpace}
_VMEM_COLOR = 1  # XLA's number for VMEM.


def read(call: Any, wanted: Collection[str]) -> tuple[list[Kernel], list[Instruction]]:
    """Return the call's TensorCore kernels, and their instructions that have a wanted name."""
    config = json.loads(call.attributes["backend_config"].value)
    with _parsed(config["custom_call_config"]["body"], _PASSES) as module:
        reader = _CallReader(call, config, module, wanted)
        return list(reader.kernels()), reader.instructions


def text_of(body: str) -> str:
    """Print a serialised kernel without its source locations."""
    with _parsed(body, _DESERIALISE) as module:
        return str(module.operation.get_asm(enable_debug_info=False))


@contextlib.contextmanager
def _parsed(body: str, passes: str) -> Iterator[Any]:
    with mlir.make_ir_context() as context:
        tpu.register_dialect(context)
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(base64.b64decode(body))
        PassManager.parse(f"builtin.module({passes})").run(module.operation)
        yield module


def elements_of(operation: Any) -> tuple[str, ...]:
    kinds = (value.type for value in (*operation.operands, *operation.results))
    arrays = (kind for kind in kinds if isinstance(kind, ir.VectorType | ir.RankedTensorType))
    return tuple(str(kind.element_type) for kind in arrays)


class _Array(NamedTuple):
    """An operand or a result of the custom call."""

    side: str  # "input" or "output".
    number: int
    shape: tuple[int, ...]
    is_in_vmem: bool


class _CallReader:
    def __init__(
        self, call: Any, config: Mapping[str, Any], module: Any, wanted: Collection[str]
    ) -> None:
        self._call, self._config, self._wanted = call, config, wanted
        self._functions = {
            each.attributes["sym_name"].value: each
            for each in module.body
            if _name(each) == "func.func"
        }
        self.instructions: list[Instruction] = []

    def kernels(self) -> Iterator[Kernel]:
        given = self._call.attributes
        name = given["kernel_name"].value if "kernel_name" in given else "a kernel"
        for function in filter(self._is_for_the_tensor_core, self._functions.values()):
            allocations = [*self._arguments(function), *self._scope(_body(function))]
            yield Kernel(name, allocations, self._own_limit(), str(self._call.location))

    def _is_for_the_tensor_core(self, function: Any) -> bool:
        # The other functions are index maps, or run on a SparseCore.
        if "tpu.core_type" in function.attributes:
            return str(function.attributes["tpu.core_type"]) == "#tpu.core_type<tc>"
        return "scratch_operands" in function.attributes and "device_type" not in self._config

    def _own_limit(self) -> int | None:
        sizes = [each["size"] for each in self._config.get("scoped_memory_configs", ())]
        for flag in self._config.get("flag_configs", ()):
            if flag["flag_type"].lower().endswith("scoped_vmem_limit_kib"):
                sizes.append(flag["value"].get("integer_value", 0) * 1024)
        return next((size for size in sizes if size > 0), None)

    def _arguments(self, function: Any) -> Iterator[Allocation]:
        # A kernel takes grid indices, prefetched scalars, inputs, outputs and scratch, in order.
        given = function.attributes
        grid = list(given["iteration_bounds"]) if "iteration_bounds" in given else []
        refs = [each.type for each in _body(function).arguments]
        refs = [each for each in refs if isinstance(each, ir.MemRefType)]
        prefetched, scratch = (
            given[name].value if name in given else 0
            for name in ("scalar_prefetch", "scratch_operands")
        )
        arrays, first_scratch = list(self._arrays(grid)), len(refs) - scratch
        windows = list(given["window_params"]) if "window_params" in given else []
        for index, ref in enumerate(refs):
            if index < prefetched:
                yield from _allocation(f"prefetched SMEM operand {index}", ref)
            elif index >= first_scratch:
                yield from _allocation(f"scratch operand {index - first_scratch}", ref)
            elif (array := arrays[index]).is_in_vmem:
                held = _allocation(f"{array.side} {array.number}, which XLA holds in VMEM", ref)
                yield from (each._replace(is_scoped=False) for each in held)
            else:
                copies = self._copies(windows[index - prefetched], grid) if windows else 1
                role = f"{array.side} window allocation for operator {array.side} {array.number}"
                yield from _allocation(role, ref, copies, array.shape)

    def _arrays(self, grid: list[int]) -> Iterator[_Array]:
        own, bounds = self._config["custom_call_config"], sum(size < 0 for size in grid)
        inputs_in_vmem = {
            each["operand_index"] - bounds
            for each in own.get("input_memory_space_colors", ())
            if each["color"] == _VMEM_COLOR
        }
        outputs_in_vmem = {
            each.get("shape_index", [0])[0]
            for each in own.get("output_memory_space_colors", ())
            if each["color"] == _VMEM_COLOR
        }
        older_form = enumerate(own.get("output_memory_colors", ()))
        outputs_in_vmem |= {index for index, color in older_form if color == _VMEM_COLOR}
        sides = (
            ("input", list(self._call.operands)[bounds:], inputs_in_vmem),  # Bounds come first.
            ("output", self._call.results, outputs_in_vmem),
        )
        for side, values, in_vmem in sides:
            for index, value in enumerate(values):
                yield _Array(side, index, tuple(value.type.shape), index in in_vmem)

    def _copies(self, window: Any, grid: list[int]) -> int:
        """Count a block's buffers: two, unless it is synchronous or its index never changes."""
        if "transform_indices" not in window:
            return 1
        if isinstance(index_map := window["transform_indices"], ir.AffineMapAttr):
            return 1  # A kernel over a mesh of cores has a constant map, and no function.
        if "pipeline_mode" in window and "synchronous" in str(window["pipeline_mode"]):
            return 1
        indices = _body(self._functions[index_map.value]).arguments
        moving = (index for index, size in zip(indices, grid, strict=False) if size != 1)
        return 2 if any(map(_is_returned, moving)) else 1

    def _scope(self, block: Any) -> Scope:
        items: list[Allocation | Scope] = []
        for operation in block:
            name = _name(operation)
            if name == "memref.alloca":
                items += _allocation("scoped allocation", operation.result.type)
            elif name in self._wanted:
                self.instructions.append(self._instruction(operation))
            for region in operation.regions:
                items += filter(None, map(self._scope, region))
        return items

    def _instruction(self, operation: Any) -> Instruction:
        own = str(operation.location)  # JAX 0.12 keeps the locations elsewhere.
        location = own if ".py" in own else str(self._call.location)
        kinds = (value.type for value in operation.operands)
        integers = tuple(str(kind) for kind in kinds if isinstance(kind, ir.IntegerType))
        return Instruction(_name(operation), elements_of(operation), location, integers=integers)


def _name(operation: Any) -> str:
    return str(operation.operation.name)


def _body(function: Any) -> Any:
    return function.regions[0].blocks[0]


def _allocation(
    role: str, ref: Any, copies: int = 1, full_shape: tuple[int, ...] | None = None
) -> Iterator[Allocation]:
    """Yield a ref's allocation, or nothing for a semaphore or an array that stays in HBM."""
    if (space := _SPACES.get(str(ref.memory_space))) and ref.has_static_shape:
        yield Allocation(role, space, str(ref.element_type), tuple(ref.shape), copies, full_shape)


def _is_returned(value: Any) -> bool:
    """Tell whether a function's result depends on the value."""
    pending, seen = [value], set()
    while pending:
        for user in (use.owner.operation for use in pending.pop().uses):
            if not len(user.results) or len(user.regions):
                return True
            if user not in seen:
                seen.add(user)
                pending += user.results
    return False
