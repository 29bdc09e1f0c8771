"""Find the branches that XLA drops before it compiles, since their condition is a constant."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from jaxlib.mlir import ir

from accelci_pytest.simulation.jax_internals.opaque_calls import find

CASE, _CALL = "stablehlo.case", "func.call"


class DeadCode:
    def __init__(self, module: Any, wanted: Collection[str]) -> None:
        """Find the dead operations among those whose names are in `wanted`."""
        self._names = (*wanted, _CALL)
        self._dead: set[Any] = set()
        self._calls = defaultdict[str, list[Any]](list)
        for call in find(module, _CALL):
            self._calls[call.attributes["callee"].value].append(call)
        for case in find(module, CASE):
            if (index := self._constant(case.operands[0])) is not None:
                self._drop_other_branches(list(case.regions), index)
        self._drop_uncalled(ir.SymbolTable(module.operation))

    def __contains__(self, operation: Any) -> bool:
        return operation in self._dead

    def _drop_other_branches(self, branches: list[Any], index: int) -> None:
        del branches[index if 0 <= index < len(branches) else -1]
        for operation in (each for branch in branches for block in branch for each in block):
            self._dead.update(find(operation, *self._names))

    def _drop_uncalled(self, symbols: Any) -> None:
        called = dict(self._calls)
        while uncalled := [name for name, calls in called.items() if self._dead.issuperset(calls)]:
            for name in uncalled:
                del called[name]
                self._dead.update(find(symbols[name], *self._names))

    def _constant(self, value: Any) -> int | None:
        if isinstance(value.owner, ir.Block):  # XLA inlines each call, with its arguments.
            function = value.owner.owner.operation
            if function.name != "func.func":
                return None
            calls = self._calls.get(function.attributes["sym_name"].value, ())
            number = ir.BlockArgument(value).arg_number
            given = {self._constant(call.operands[number]) for call in calls}
            return given.pop() if len(given) == 1 else None
        maker = value.owner.operation
        if maker.name == "stablehlo.constant":
            scalar = maker.attributes["value"]
            return int(scalar[0]) if isinstance(scalar, ir.DenseIntElementsAttr) else None
        if maker.name not in ("stablehlo.convert", "stablehlo.clamp"):
            return None
        operands = [n for n in map(self._constant, maker.operands) if n is not None]
        if len(operands) < len(maker.operands):
            return None
        # A clamp gives the median of its bounds and its operand.
        return sorted(operands)[len(operands) // 2]
