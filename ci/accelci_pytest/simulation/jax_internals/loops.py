"""Find how often the body of a StableHLO loop runs, where a counter alone decides that."""

import re
from collections.abc import Mapping
from typing import Any

from jaxlib.mlir import ir

# Operations that leave the value of a counter or its bound unchanged.
_COPIES = ("stablehlo.convert", "stablehlo.reshape", "mhlo.copy", "sdy.sharding_constraint")
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "NE": "NE"}
Arguments = Mapping[Any, int | None]  # The constant that a call gives for each argument, if any.


def trip_count(loop: Any, arguments: Arguments) -> int | None:
    condition, body = (region.blocks[0] for region in loop.regions)
    test = _maker(_returned(condition)[0])
    if test is None or test.name != "stablehlo.compare":
        return None
    direction = re.findall(r"[A-Z]{2}", str(test.attributes["comparison_direction"]))[0]
    left, right = test.operands
    for counter, limit, how in ((left, right, direction), (right, left, _MIRRORED.get(direction))):
        position, bound = _position(counter, condition), _fixed(limit, condition, loop, arguments)
        if position is None or bound is None:
            continue
        start = integer(loop.operands[position], arguments)
        step = _step(position, body, loop, arguments)
        if start is not None and step:
            return _steps_until(start, step, how, bound)
    return None


def _steps_until(start: int, step: int, direction: str | None, bound: int) -> int | None:
    """Count the steps of `while counter <direction> bound`, unless the loop would never end."""
    if direction == "NE":
        steps, rest = divmod(bound - start, step)
        return steps if steps >= 0 and not rest else None
    if direction not in (("LT", "LE") if step > 0 else ("GT", "GE")):
        return None
    end = bound + {"LE": 1, "GE": -1}.get(direction, 0)
    return max(-((start - end) // step), 0)


def _returned(block: Any) -> Any:
    return block.operations[len(block.operations) - 1].operands


def _origin(value: Any) -> Any:
    while not isinstance(value.owner, ir.Block) and value.owner.operation.name in _COPIES:
        value = value.owner.operation.operands[0]
    return value


def _maker(value: Any) -> Any:
    """Return the operation that computes a value, or None for an argument."""
    owner = _origin(value).owner
    return None if isinstance(owner, ir.Block) else owner.operation


def _position(value: Any, block: Any) -> int | None:
    origin = _origin(value)
    is_argument = isinstance(origin.owner, ir.Block) and origin.owner == block
    return int(ir.BlockArgument(origin).arg_number) if is_argument else None


def integer(value: Any, arguments: Arguments) -> int | None:
    """Return a value as an int, or None if it is not an integer constant."""
    if (maker := _maker(value)) is None:
        return arguments.get(_origin(value))
    if not maker.name.endswith(".constant"):
        return None
    number = re.fullmatch(r"dense<(-?\d+)> : tensor<u?i\d+>", str(maker.attributes["value"]))
    return int(number[1]) if number else None


def _fixed(value: Any, block: Any, loop: Any, arguments: Arguments) -> int | None:
    """Read a constant, which the loop may also carry along unchanged."""
    if (position := _position(value, block)) is None:
        return integer(value, arguments)
    body = loop.regions[1].blocks[0]
    is_unchanged = _position(_returned(body)[position], body) == position
    return integer(loop.operands[position], arguments) if is_unchanged else None


def _step(position: int, body: Any, loop: Any, arguments: Arguments) -> int | None:
    update = _maker(_returned(body)[position])
    if update is None or update.name not in ("stablehlo.add", "stablehlo.subtract"):
        return None
    left, right = update.operands
    if update.name == "stablehlo.add" and _position(right, body) == position:
        left, right = right, left
    if _position(left, body) != position or (size := _fixed(right, body, loop, arguments)) is None:
        return None
    return size if update.name == "stablehlo.add" else -size
