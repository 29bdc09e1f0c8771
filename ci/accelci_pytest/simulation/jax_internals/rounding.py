"""This module makes the CPU round a product's operands as the TPU's matrix unit does."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jax import lax
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo

from accelci_pytest.simulation import precision
from accelci_pytest.simulation.jax_internals import rules, sums

_ROUNDED_TYPES = (np.dtype("float16"), np.dtype("float32"), np.dtype("complex64"))
# An operand is split into this many bfloat16 parts. Three parts hold all of a float32.
_PARTS = {"DEFAULT": 1, "BF16_BF16_BF16": 1, "BF16_BF16_F32": 1, "HIGH": 2, "BF16_BF16_F32_X3": 2}


class Rounding:
    """One of these serves one lowering, and remembers whether it has rounded anything."""

    def __init__(self, takes_vectors: bool) -> None:
        self._takes_vectors = takes_vectors
        self._is_in_kernel = False
        self.was_applied = False

    def rules(self) -> list[tuple[Any, Callable[..., Any]]]:
        return [(lax.dot_general_p, self._dot), (lax.conv_general_dilated_p, self._convolution)]

    @contextlib.contextmanager
    def in_kernel(self) -> Iterator[None]:
        """Mosaic gives every float32 product to the matrix unit, whatever its shape."""
        self._is_in_kernel = True
        try:
            yield
        finally:
            self._is_in_kernel = False

    def _dot(self, ctx: Any, *operands: Any, **params: Any) -> Any:
        left, right = (aval.shape for aval in ctx.avals_in[:2])
        contracted, batched = params["dimension_numbers"]
        uses_unit = self._is_in_kernel or precision.dot_uses_matrix_unit(
            left, right, contracted, batched, self._takes_vectors
        )
        if uses_unit and not _is_on_host(ctx):
            operands = tuple(map(self._rounded, operands, ctx.avals_in, _precisions(params)))
            axes = params["dimension_numbers"]
            is_default = _precisions(params) == (lax.Precision.DEFAULT,) * 2
            if is_default and (passes := sums.count_passes(ctx, axes)) > 1:
                return [sums.add_in_passes(operands, axes, ctx.avals_out[0].shape, passes)]
        return rules.own_rule(ctx.primitive, "cpu")(ctx, *operands, **params)

    def _convolution(self, ctx: Any, *operands: Any, **params: Any) -> Any:
        uses_unit = precision.convolution_uses_matrix_unit(
            weights=ctx.avals_in[1].shape,
            filter_axis=params["dimension_numbers"].rhs_spec[0],
            groups=params["feature_group_count"] * params["batch_group_count"],
            result=ctx.avals_out[0].shape,
        )
        if uses_unit and not _is_on_host(ctx):
            operands = tuple(map(self._rounded, operands, ctx.avals_in, _precisions(params)))
        return rules.own_rule(ctx.primitive, "cpu")(ctx, *operands, **params)

    def apply_to(self, module: Any) -> None:
        """Round the products that no rule has seen. Rounding one twice changes nothing."""

        def visit(operation: Any) -> Any:
            if self._uses_unit(operation):
                asked = re.findall(
                    r"precision (\w+)", str(_attribute(operation, "precision_config"))
                )
                for index, name in enumerate(asked or ["DEFAULT"] * 2):
                    value = operation.operands[index]
                    if name in _PARTS and str(value.type.element_type) in ("f16", "f32"):
                        with ir.InsertionPoint(operation), operation.location:
                            operation.operands[index] = _keep(value, _PARTS[name])
                        self.was_applied = True
            return ir.WalkResult.ADVANCE

        with module.context:
            module.operation.walk(visit)

    def _uses_unit(self, operation: Any) -> bool:
        if operation.name == "stablehlo.convolution":
            axes = hlo.ConvDimensionNumbers(_attribute(operation, "dimension_numbers"))
            counts = (_attribute(operation, f"{kind}_group_count") for kind in ("feature", "batch"))
            return precision.convolution_uses_matrix_unit(
                weights=operation.operands[1].type.shape,
                filter_axis=axes.kernel_output_feature_dimension,
                groups=math.prod(count.value for count in counts),
                result=operation.result.type.shape,
            )
        if operation.name != "stablehlo.dot_general" or "algorithm" in operation.attributes:
            return False
        axes = hlo.DotDimensionNumbers(_attribute(operation, "dot_dimension_numbers"))
        left, right = (operand.type.shape for operand in operation.operands)
        contracted = axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions
        batched = axes.lhs_batching_dimensions, axes.rhs_batching_dimensions
        return precision.dot_uses_matrix_unit(left, right, contracted, batched, self._takes_vectors)

    def _rounded(self, value: Any, aval: Any, asked: Any) -> Any:
        parts = _PARTS.get(getattr(asked, "name", ""))
        if parts is None or aval.dtype not in _ROUNDED_TYPES:
            return value
        self.was_applied = True
        if aval.dtype.kind == "c":
            return hlo.complex(_keep(hlo.real(value), parts), _keep(hlo.imag(value), parts))
        return _keep(value, parts)


def _is_on_host(ctx: Any) -> bool:
    return getattr(ctx.jaxpr_eqn_ctx, "compute_type", None) == "device_host"


def _precisions(params: dict[str, Any]) -> tuple[Any, ...]:
    """Return what the product asks for, for each of its two operands."""
    given = params["precision"] or lax.Precision.DEFAULT
    return given if isinstance(given, tuple) and len(given) == 2 else (given, given)


def _attribute(operation: Any, name: str) -> Any:
    return operation.attributes[name] if name in operation.attributes else None  # noqa: SIM401


def _keep(value: Any, parts: int) -> Any:
    """Round to as many bits as that many bfloat16 numbers hold. Each has eight."""
    return hlo.reduce_precision(value, exponent_bits=8, mantissa_bits=8 * parts - 1)
