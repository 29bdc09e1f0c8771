"""Add up the FLOPs, the bytes moved and the collectives of a StableHLO module."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Any

from jaxlib.mlir import ir

from accelci_pytest.simulation.jax_internals import flops, loops, opaque_calls, signature

_COLLECTIVES = (
    "all_gather",
    "all_reduce",
    "all_to_all",
    "collective_broadcast",
    "collective_permute",
    "ragged_all_to_all",
    "reduce_scatter",
)
_READS_A_PART = ("slice", "dynamic_slice", "gather")
_WRITES_A_PART = {"dynamic_update_slice": 1, "scatter": -1}  # Which operand is the update.
_TAKES_NO_MEMORY = ("constant", "broadcast_in_dim", "reshape", "iota")
_CALLEES = {"call": "callee", "composite": "decomposition"}
_OPEN_LOOP = "a loop of unknown length counts once"


@dataclasses.dataclass
class Work:
    flops: int = 0
    bytes_moved: int = 0
    bytes_of_values: int = 0  # The size of all results, with a loop's body counted once.
    collective_runs: Counter[str] = dataclasses.field(default_factory=Counter)
    collective_bytes: Counter[str] = dataclasses.field(default_factory=Counter)
    remarks: set[str] = dataclasses.field(default_factory=set)

    def add(self, other: "Work", times: int = 1) -> None:
        self.flops += other.flops * times
        self.bytes_moved += other.bytes_moved * times
        self.bytes_of_values += other.bytes_of_values
        for kind, runs in other.collective_runs.items():
            self.collective_runs[kind] += runs * times
            self.collective_bytes[kind] += other.collective_bytes[kind] * times
        self.remarks |= other.remarks


def count(module: Any) -> Work:
    facts = _Module(module)
    return _work_of(facts.body_of("main"), facts, {})


def _work_of(block: Any, module: "_Module", arguments: loops.Arguments) -> Work:
    counter = _Block(module, arguments)
    for view in block.operations:
        counter.add(view.operation)
    return counter.work


class _Module:
    def __init__(self, module: Any) -> None:
        self._symbols = ir.SymbolTable(module.operation)
        self._types: dict[Any, tuple[list[int], int]] = {}

    def body_of(self, function: str) -> Any:
        return self._symbols[function].regions[0].blocks[0]

    def shape_and_size(self, value: Any) -> tuple[list[int], int]:
        if (found := self._types.get(kind := value.type)) is None:
            found = self._types[kind] = signature.shape_and_size(kind)
        return found


class _Block:
    """The work of one block, if the compiler fuses every chain of elementwise operations."""

    def __init__(self, module: _Module, arguments: loops.Arguments) -> None:
        self._module, self._arguments, self.work = module, arguments, Work()
        self._not_stored: set[Any] = set()  # The values within such chains.
        self._read: set[Any] = set()  # The stored values that some chain has read.

    def add(self, operation: Any) -> None:
        kind = operation.name.partition(".")[2]
        operands, results = list(operation.operands), list(operation.results)
        if kind not in _TAKES_NO_MEMORY and kind not in _CALLEES:
            self.work.bytes_of_values += self._size(results)
        if kind == "custom_call":
            self._custom_call(opaque_calls.read(operation), operands, results)
        elif kind in ("send", "recv"):
            self._read_and_write(operands, results)
        elif kind in _CALLEES:
            self._call(operation.attributes[_CALLEES[kind]].value, operands, results)
        elif kind in _COLLECTIVES:
            self._collective(kind, operands, results)
        elif kind in ("return", "while", "case", "if", "manual_computation"):
            self._store(operands)
            self._control_flow(operation, kind)
        else:
            shapes = self._shapes(operands), self._shapes(results)
            self.work.flops += flops.of(operation, kind, *shapes)
            self._move(kind, operands, results)

    def _call(self, function: str, operands: Any, results: Any) -> None:
        # The compiler inlines each call, so a fused chain continues through it.
        body = self._module.body_of(function)
        given = dict(zip(body.arguments, operands, strict=True))
        constants = {name: loops.integer(value, self._arguments) for name, value in given.items()}
        inner = _Block(self._module, constants)
        inner._not_stored = {name for name, value in given.items() if value in self._not_stored}
        inner._read = {name for name, value in given.items() if value in self._read}
        *steps, end = body.operations
        for step in steps:
            inner.add(step.operation)
        self.work.add(inner.work)
        self._read |= {value for name, value in given.items() if name in inner._read}
        self._not_stored -= {v for name, v in given.items() if name not in inner._not_stored}
        returned = zip(end.operands, results, strict=True)
        self._not_stored |= {result for value, result in returned if value in inner._not_stored}

    def _control_flow(self, operation: Any, kind: str) -> None:
        parts = [_work_of(r.blocks[0], self._module, self._arguments) for r in operation.regions]
        if kind == "while":
            if (times := loops.trip_count(operation, self._arguments)) is None:
                self.work.remarks.add(_OPEN_LOOP)
            for part in parts:
                self.work.add(part, 1 if times is None else times)
        elif parts:
            largest = max(parts, key=lambda part: (part.flops, part.bytes_moved))
            for part in parts:
                self.work.add(part, times=1 if part is largest else 0)

    def _custom_call(self, call: opaque_calls.CustomCall, operands: Any, results: Any) -> None:
        if call.is_annotation or call.target in (opaque_calls.STOP.target, "AllocateBuffer"):
            self._pass_on(operands, results)
        elif call.target in _COLLECTIVES:
            self._collective(call.target, operands, results)
        elif call.cost_estimate:
            self._store(operands)
            self.work.flops += call.cost_estimate[0]
            self.work.bytes_moved += call.cost_estimate[1]
        else:
            self._read_and_write(operands, results)
            if call.target == opaque_calls.KERNEL:
                self.work.remarks.add("a kernel has no cost_estimate, so its FLOPs are left out")
            elif call != opaque_calls.HOST_TRANSFER:
                self.work.remarks.add(f"the FLOPs of {call.target} are left out")

    def _collective(self, kind: str, operands: Any, results: Any) -> None:
        self._read_and_write(operands, results)
        self.work.collective_runs[kind.replace("_", "-")] += 1
        self.work.collective_bytes[kind.replace("_", "-")] += self._size(results)

    def _move(self, kind: str, operands: Any, results: Any) -> None:
        if kind in _WRITES_A_PART:
            part = operands[_WRITES_A_PART[kind]]
            self._fuse([part], [])
            self.work.bytes_moved += self._size([part])
        elif kind in flops.NEEDS_STORED_OPERANDS:
            self._read_and_write(operands, results)
        elif kind in _READS_A_PART:
            self.work.bytes_moved += 0 if operands[0] in self._not_stored else self._size(results)
            self._not_stored.update(results)
        elif kind in ("reshape", "sharding_constraint", "optimization_barrier", "copy", "constant"):
            self._pass_on(operands, results)
        else:
            self._fuse(operands, results)

    def _pass_on(self, operands: Any, results: Any) -> None:
        pairs = zip(operands, results, strict=False)
        self._not_stored.update(new for old, new in pairs if old in self._not_stored)

    def _fuse(self, operands: Any, results: Any) -> None:
        unread = {v for v in operands if v not in self._not_stored and v not in self._read}
        self.work.bytes_moved += self._size(unread)
        self._read |= unread
        self._not_stored.update(results)

    def _store(self, values: Any) -> None:
        unstored = self._not_stored.intersection(values)
        self.work.bytes_moved += self._size(unstored)
        self._not_stored -= unstored

    def _read_and_write(self, operands: Any, results: Any) -> None:
        self._store(operands)
        self.work.bytes_moved += self._size(operands) + self._size(results)

    def _shapes(self, values: Iterable[Any]) -> list[list[int]]:
        return [self._module.shape_and_size(value)[0] for value in values]

    def _size(self, values: Iterable[Any]) -> int:
        return sum(self._module.shape_and_size(value)[1] for value in values)
