"""Find how often the body of a StableHLO loop runs, where a counter alone decides that."""

import re
from typing import Any

from jaxlib.mlir import ir

# A counter or its bound keeps its value through these.
_COPIES = ("stablehlo.convert", "stablehlo.reshape", "mhlo.copy", "sdy.sharding_constraint")
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "NE": "NE"}


def trip_count(loop: Any) -> int | None:
    condition, body = (region.blocks[0] for region in loop.regions)
    test = _maker(_returned(condition)[0])
    if test is None or test.name != "stablehlo.compare":
        return None
    direction = re.findall(r"[A-Z]{2}", str(test.attributes["comparison_direction"]))[0]
    left, right = test.operands
    for counter, limit, how in ((left, right, direction), (right, left, _MIRRORED.get(direction))):
        position, bound = _position(counter, condition), _fixed(limit, condition, loop)
        if position is None or bound is None:
            continue
        start, step = _integer(loop.operands[position]), _step(position, body, loop)
        if start is not None and step:
            return steps_until(start, step, how, bound)
    return None


def steps_until(start: int, step: int, direction: str | None, bound: int) -> int | None:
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


def _integer(value: Any) -> int | None:
    maker = _maker(value)
    if maker is None or not maker.name.endswith(".constant"):
        return None
    number = re.fullmatch(r"dense<(-?\d+)> : tensor<u?i\d+>", str(maker.attributes["value"]))
    return int(number[1]) if number else None


def _fixed(value: Any, block: Any, loop: Any) -> int | None:
    """Read a constant, which the loop may also carry along unchanged."""
    if (position := _position(value, block)) is None:
        return _integer(value)
    body = loop.regions[1].blocks[0]
    is_unchanged = _position(_returned(body)[position], body) == position
    return _integer(loop.operands[position]) if is_unchanged else None


def _step(position: int, body: Any, loop: Any) -> int | None:
    update = _maker(_returned(body)[position])
    if update is None or update.name not in ("stablehlo.add", "stablehlo.subtract"):
        return None
    left, right = update.operands
    if update.name == "stablehlo.add" and _position(right, body) == position:
        left, right = right, left
    if _position(left, body) != position or (size := _fixed(right, body, loop)) is None:
        return None
    return size if update.name == "stablehlo.add" else -size
