"""Count the terms that a product adds up for each element of its result."""

import math
from collections.abc import Sequence


def of_dot(left: Sequence[int], contracted_axes: Sequence[int]) -> int:
    return math.prod(left[axis] for axis in contracted_axes)


def of_convolution(weights: Sequence[int], filter_axis: int) -> int:
    return math.prod(weights) // max(weights[filter_axis], 1)
