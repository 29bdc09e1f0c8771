"""Count the arithmetic of one StableHLO operation, from its shapes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from accelci_pytest.simulation import terms

Shapes = Sequence[Sequence[int]]

_NO_ARITHMETIC = frozenset(
    [
        "after_all",
        "bitcast_convert",
        "broadcast",
        "broadcast_in_dim",
        "complex",
        "concatenate",
        "constant",
        "convert",
        "copy",
        "create_token",
        "dynamic_slice",
        "dynamic_update_slice",
        "gather",
        "get_tuple_element",
        "imag",
        "iota",
        "optimization_barrier",
        "pad",
        "partition_id",
        "real",
        "replica_id",
        "reshape",
        "reverse",
        "sharding_constraint",
        "slice",
        "transpose",
        "tuple",
    ]
)


def of(operation: Any, kind: str, operands: Shapes, results: Shapes) -> int:
    """Count FLOPs, with two for a multiply-add. `kind` is the name without its dialect."""
    if kind in _NO_ARITHMETIC or not results:
        return 0
    if rule := _RULES.get(kind):
        return rule(operation, operands, results)
    return math.prod(results[0])


def _dot(operation: Any, operands: Shapes, results: Shapes) -> int:
    axes = stablehlo.DotDimensionNumbers(operation.attributes["dot_dimension_numbers"])
    return 2 * terms.of_dot(operands[0], axes.lhs_contracting_dimensions) * math.prod(results[0])


def _plain_dot(_: Any, operands: Shapes, results: Shapes) -> int:
    return 2 * operands[0][-1] * math.prod(results[0])


def _ragged_dot(_: Any, operands: Shapes, results: Shapes) -> int:
    # Each left element is multiplied by a row of only one group, however many groups there are.
    return 2 * math.prod(operands[0]) * results[0][-1]


def _convolution(operation: Any, operands: Shapes, results: Shapes) -> int:
    attributes = operation.attributes
    axes = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
    per_result = terms.of_convolution(operands[1], axes.kernel_output_feature_dimension)
    # A transposed convolution spreads its input out, and the gaps take no work.
    spread = math.prod(attributes["lhs_dilation"]) if "lhs_dilation" in attributes else 1
    return int(2 * per_result * math.prod(results[0]) // spread)


def _reduce(_: Any, operands: Shapes, results: Shapes) -> int:
    return math.prod(operands[0]) * len(results)


def _reduce_window(operation: Any, operands: Shapes, results: Shapes) -> int:
    sides = zip(operation.attributes["window_dimensions"], results[0], strict=True)
    # A cumulative sum's window is at least as long as its result, and takes one step an element.
    window = math.prod(side for side, length in sides if not side >= length > 1)
    return int(window * math.prod(results[0]))


def _scatter(_: Any, operands: Shapes, results: Shapes) -> int:
    return math.prod(operands[-1]) * len(results)


def _sort(operation: Any, operands: Shapes, _: Shapes) -> int:
    attributes = operation.attributes
    axis = attributes["dimension"].value if "dimension" in attributes else -1
    return math.prod(operands[0]) * _log2(operands[0][axis])


def _fft(operation: Any, operands: Shapes, results: Shapes) -> int:
    elements = max(math.prod(operands[0]), math.prod(results[0]))
    return 5 * elements * _log2(math.prod(operation.attributes["fft_length"]))


def _cholesky(_: Any, operands: Shapes, results: Shapes) -> int:
    return math.prod(results[0]) * operands[0][-1] // 3


def _triangular_solve(_: Any, operands: Shapes, results: Shapes) -> int:
    return math.prod(results[0]) * operands[0][-1]


def _log2(number: int) -> int:
    return max(number - 1, 0).bit_length()


_RULES: dict[str, Callable[[Any, Shapes, Shapes], int]] = {
    "dot_general": _dot,
    "dot": _plain_dot,
    "ragged_dot": _ragged_dot,
    "convolution": _convolution,
    "reduce": _reduce,
    "top_k": _reduce,
    "topk": _reduce,
    "reduce_window": _reduce_window,
    "scatter": _scatter,
    "sort": _sort,
    "fft": _fft,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
}
# An operation with a rule of its own reads whole arrays, but a reduction fuses with its producers.
NEEDS_STORED_OPERANDS = frozenset(_RULES) - {"reduce"}
