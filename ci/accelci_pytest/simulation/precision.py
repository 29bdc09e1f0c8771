"""This module says, from shapes alone, which products libtpu gives to the TPU's matrix unit.

The unit rounds its operands to bfloat16. Any other product is a float32 multiply and reduce.
"""

import math
from collections.abc import Sequence

Shape = Sequence[int]
Axes = tuple[Sequence[int], Sequence[int]]  # The left operand's axes come first.


def dot_uses_matrix_unit(
    left: Shape, right: Shape, contracted: Axes, batched: Axes, takes_vectors: bool
) -> bool:
    """`takes_vectors` says whether this chip also uses the unit for a matrix times a vector."""
    terms = math.prod(left[axis] for axis in contracted[0])
    rows, columns = (
        math.prod(size for axis, size in enumerate(shape) if axis not in (*summed, *batch))
        for shape, summed, batch in zip((left, right), contracted, batched, strict=True)
    )
    return terms > 1 and (max if takes_vectors else min)(rows, columns) > 1


def convolution_uses_matrix_unit(results: int, filters: int, groups: int, terms: int) -> bool:
    """Each of the `results` adds up `terms` products. The filters are divided into groups."""
    is_elementwise = terms == 1 and filters == groups
    return results > 1 and not is_elementwise
