"""Add up a long product in the matrix unit's order, which a kernel with blocks of 128 follows."""

import math
from collections.abc import Sequence
from typing import Any

from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo

_TERMS_IN_A_PASS = 128
# The CPU holds every pass's result at once, which is too slow for a product beyond these limits.
_MOST_PASSES = 32
_MOST_PARTIAL_SUMS = 2**24
_METADATA = "mhlo.frontend_attributes"  # From `set_xla_metadata`.


def add_in_passes(dot: Any, operand_types: Sequence[str]) -> None:
    """Replace a `dot_general` by the sum of its passes, unless it keeps the CPU's order."""
    axes = hlo.DotDimensionNumbers(dot.attributes["dot_dimension_numbers"])
    if (passes := _count_passes(dot, axes, operand_types)) == 1:
        return
    total = _sum_of_passes(dot, axes, passes)
    if _METADATA in dot.attributes:
        total.owner.attributes[_METADATA] = dot.attributes[_METADATA]
    dot.result.replace_all_uses_with(total)
    dot.erase()


def _count_passes(dot: Any, axes: Any, operand_types: Sequence[str]) -> int:
    left, result = dot.operands[0].type, dot.result.type
    contracted = axes.lhs_contracting_dimensions
    has_floats = set(operand_types) <= {"bf16", "f32"} and str(result.element_type) == "f32"
    is_static = left.has_static_shape and result.has_static_shape
    if len(contracted) != 1 or not has_floats or not is_static:
        return 1
    passes, rest = divmod(left.shape[contracted[0]], _TERMS_IN_A_PASS)
    fits = 0 < passes <= _MOST_PASSES and passes * math.prod(result.shape) <= _MOST_PARTIAL_SUMS
    return passes if fits and not rest else 1


def _sum_of_passes(dot: Any, axes: Any, passes: int) -> Any:
    """Multiply with the passes as a first batch axis, then add their results one after another."""
    [left_axis], [right_axis] = axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions
    split_axes = hlo.DotDimensionNumbers.get(
        lhs_batching_dimensions=[left_axis, *_shifted(axes.lhs_batching_dimensions, left_axis)],
        rhs_batching_dimensions=[right_axis, *_shifted(axes.rhs_batching_dimensions, right_axis)],
        lhs_contracting_dimensions=[left_axis + 1],
        rhs_contracting_dimensions=[right_axis + 1],
    )
    left, right = _split(dot.operands[0], left_axis), _split(dot.operands[1], right_axis)
    shape = dot.result.type.shape
    partial = hlo.dot_general(_float32([passes, *shape]), left, right, split_axes)

    def result_of(index: int) -> Any:
        start, end = [index] + [0] * len(shape), [index + 1, *shape]
        return hlo.reshape(_float32(shape), hlo.slice(partial, start, end, [1] * len(end)))

    total = result_of(0)
    for index in range(1, passes):
        total = hlo.add(total, result_of(index))
    return total


def _shifted(axes: Sequence[int], split_axis: int) -> list[int]:
    return [axis + 1 if axis > split_axis else axis for axis in axes]


def _split(operand: Any, axis: int) -> Any:
    shape = list(operand.type.shape)
    widened = hlo.convert(_float32(shape), operand)
    shape[axis : axis + 1] = shape[axis] // _TERMS_IN_A_PASS, _TERMS_IN_A_PASS
    return hlo.reshape(_float32(shape), widened)


def _float32(shape: Any) -> Any:
    return ir.RankedTensorType.get(shape, ir.F32Type.get())
