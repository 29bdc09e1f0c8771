"""Make the CPU round a product's operands as the TPU's matrix unit does.

One pass over the finished module does all the rounding. Only that module has every product,
including those from `jax.export`, and has their final shapes. But it does not show where a product
was written, so a lowering rule notes that on the operation.
"""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from jax import lax
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo

from accelci_pytest.simulation import precision
from accelci_pytest.simulation.jax_internals import opaque_calls, rules, sums

_DOT, _CONVOLUTION = "stablehlo.dot_general", "stablehlo.convolution"
_CACHES = ("lowering_cache", "cached_primitive_lowerings")
_NOTE = "accelci.product_context"
_ROUNDED_TYPES = ("f16", "f32", "complex<f32>")
# An operand is split into this many bfloat16 parts. Three parts hold all of a float32.
_PARTS = {"DEFAULT": 1, "HIGH": 2, "bf16 x1": 1, "bf16 x3": 2}


class _ProductContext(NamedTuple):
    operand_types: Sequence[str]  # As written, before JAX converts them for the CPU.
    is_partitioned: bool  # The compiler divides the product among devices, unlike in `shard_map`.
    is_on_host: bool
    is_in_kernel: bool = False


class Rounding:
    """The rounding of one lowering: lower with `rules`, then pass the module to `apply_to`."""

    def __init__(self, takes_vectors: bool) -> None:
        self._takes_vectors = takes_vectors
        self._is_in_kernel = False
        self.has_seen_products = False
        self.was_applied = False

    def rules(self) -> list[tuple[Any, Callable[..., Any]]]:
        return [(p, self._note_context) for p in (lax.dot_general_p, lax.conv_general_dilated_p)]

    @contextlib.contextmanager
    def in_kernel(self, module_context: Any) -> Iterator[None]:
        # JAX would reuse the lowering of an equal product outside the kernel, with its note.
        caches = {n: getattr(module_context, n) for n in _CACHES if hasattr(module_context, n)}
        for name in caches:
            setattr(module_context, name, {})
        self._is_in_kernel = True
        try:
            yield
        finally:
            self._is_in_kernel = False
            for name, cache in caches.items():
                setattr(module_context, name, cache)

    def _note_context(self, ctx: Any, *operands: Any, **params: Any) -> Any:
        self.has_seen_products = True
        [result] = rules.own_rule(ctx.primitive, "cpu")(ctx, *operands, **params)
        if (product := _product_behind(result)) is not None:
            context = _ProductContext(
                operand_types=list(map(_element_type, operands)),
                is_partitioned=getattr(ctx.module_context.axis_context, "num_devices", 1) > 1,
                is_on_host=getattr(ctx.jaxpr_eqn_ctx, "compute_type", None) == "device_host",
                is_in_kernel=self._is_in_kernel,
            )
            product.attributes[_NOTE] = ir.StringAttr.get(json.dumps(context))
        return [result]

    def apply_to(self, module: Any, is_partitioned: bool) -> None:
        for product in opaque_calls.find(module, _DOT, _CONVOLUTION):
            with module.context, product.location, ir.InsertionPoint(product):
                context = _take_context(product, is_partitioned)
                if self._uses_matrix_unit(product, context):
                    self._imitate_matrix_unit(product, context)

    def _uses_matrix_unit(self, product: Any, context: _ProductContext) -> bool:
        if context.is_on_host:
            return False
        attributes = product.attributes
        left, right = (operand.type.shape for operand in product.operands)
        if product.name == _CONVOLUTION:
            axes = hlo.ConvDimensionNumbers(attributes["dimension_numbers"])
            counts = attributes["feature_group_count"], attributes["batch_group_count"]
            return precision.convolution_uses_matrix_unit(
                weights=right,
                filter_axis=axes.kernel_output_feature_dimension,
                groups=math.prod(count.value for count in counts),
                result=product.result.type.shape,
            )
        if context.is_in_kernel:  # Mosaic gives it every product, whatever the shapes.
            return True
        axes = hlo.DotDimensionNumbers(attributes["dot_dimension_numbers"])
        contracted = axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions
        batched = axes.lhs_batching_dimensions, axes.rhs_batching_dimensions
        return precision.dot_uses_matrix_unit(left, right, contracted, batched, self._takes_vectors)

    def _imitate_matrix_unit(self, product: Any, context: _ProductContext) -> None:
        precisions = _precisions(product)
        for index, name in enumerate(precisions):
            operand, written_type = product.operands[index], context.operand_types[index]
            if name in _PARTS and written_type in _ROUNDED_TYPES:
                product.operands[index] = _rounded_as(written_type, operand, _PARTS[name])
                self.was_applied = True
        is_default = precisions == ["DEFAULT", "DEFAULT"]
        if product.name == _DOT and is_default and not context.is_partitioned:
            sums.add_in_passes(product, context.operand_types)


def _product_behind(result: Any) -> Any:
    """Find the product that JAX's rule has made, behind any conversion or sharding constraint.

    A complex convolution has none. JAX makes it of three real ones, each through the rule again.
    """
    operation = result.owner.operation
    while operation.name not in (_DOT, _CONVOLUTION):
        if len(operation.operands) != 1:
            return None
        operation = operation.operands[0].owner.operation
    return operation


def _take_context(product: Any, is_partitioned: bool) -> _ProductContext:
    """Remove a product's note and return it. One from an export or another rule has no note."""
    attributes = product.attributes
    if _NOTE not in attributes:
        is_on_host = '_xla_compute_type = "host"' in _text(product, "mhlo.frontend_attributes")
        operand_types = list(map(_element_type, product.operands))
        return _ProductContext(operand_types, is_partitioned, is_on_host)
    context = _ProductContext(*json.loads(attributes[_NOTE].value))
    del attributes[_NOTE]
    return context


def _precisions(product: Any) -> list[str]:
    """Return each operand's precision, or for a dot algorithm its type and number of passes."""
    algorithm = _text(product, "algorithm")
    if found := re.search(r"lhs_precision_type = (\w+).*operations = (\d+)", algorithm):
        return [f"{found[1]} x{found[2]}"] * 2
    return re.findall(r"precision (\w+)", _text(product, "precision_config")) or ["DEFAULT"] * 2


def _text(operation: Any, attribute: str) -> str:
    return str(operation.attributes[attribute]) if attribute in operation.attributes else ""


def _element_type(value: Any) -> str:
    return str(value.type.element_type)


def _rounded_as(written_type: str, operand: Any, parts: int) -> Any:
    """Round an operand. If JAX has converted it for the CPU, round it before that conversion."""
    if _element_type(operand) == written_type:
        return _rounded(operand, parts)
    conversion = operand.owner.operation
    if conversion.name != "stablehlo.convert":  # It was folded while the shapes were refined.
        return operand
    return hlo.convert(operand.type, _rounded(conversion.operands[0], parts))


def _rounded(value: Any, parts: int) -> Any:
    """Round to the bits that `parts` bfloat16 numbers hold, which is eight each."""
    if _element_type(value).startswith("complex"):
        return hlo.complex(_rounded(hlo.real(value), parts), _rounded(hlo.imag(value), parts))
    return hlo.reduce_precision(value, exponent_bits=8, mantissa_bits=8 * parts - 1)
