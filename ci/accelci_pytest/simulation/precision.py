"""Decide, from shapes alone, which products libtpu gives to the TPU's matrix unit.

The unit rounds its operands to bfloat16. Any other product is a float32 multiply and reduce.
"""

import math
from collections.abc import Sequence

from accelci_pytest.simulation import terms

Shape = Sequence[int]
Axes = tuple[Sequence[int], Sequence[int]]  # The left operand's axes come first.


def dot_uses_matrix_unit(
    left: Shape, right: Shape, contracted: Axes, batched: Axes, takes_vectors: bool
) -> bool:
    """With `takes_vectors`, the chip also uses the unit for a matrix times a vector."""
    rows, columns = (
        math.prod(size for axis, size in enumerate(shape) if axis not in (*summed, *batch))
        for shape, summed, batch in zip((left, right), contracted, batched, strict=True)
    )
    if terms.of_dot(left, contracted[0]) <= 1:
        return False
    if takes_vectors:
        return rows > 1 or columns > 1
    return rows > 1 and columns > 1


def convolution_uses_matrix_unit(
    weights: Shape, filter_axis: int, groups: int, result: Shape
) -> bool:
    has_one_term = terms.of_convolution(weights, filter_axis) == 1
    is_elementwise = has_one_term and weights[filter_axis] == groups
    return math.prod(result) > 1 and not is_elementwise
