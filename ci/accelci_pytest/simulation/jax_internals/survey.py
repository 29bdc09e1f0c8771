"""Scan a program's jaxpr for what would make it slow or unsafe to run on the CPU."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jax import lax
from jax._src import core

from accelci_pytest.simulation import terms

_KERNEL_PRIMITIVES = (
    ("jax._src.pallas.pallas_call", "pallas_call_p"),
    ("jax._src.pallas.mpmd", "mpmd_map_p"),
)
_JAXPR_TYPES = (core.Jaxpr, getattr(core, "ClosedJaxpr", core.Jaxpr))  # JAX 0.12 has merged them.
# A fast laptop's rates, so that an estimate errs on the short side.
_MULTIPLICATIONS_A_SECOND, _ELEMENTS_A_SECOND = 5e10, 2e9


class Survey(NamedTuple):
    seconds: float = 0  # The estimated time on the CPU, without the kernels.
    kernels: int = 0  # The number of kernels that do not set `interpret` themselves.
    has_open_loop: bool = False  # It has a `while` loop or a kernel, whose time is unknown.
    calls_export: bool = False  # It calls code that `jax.export` has already lowered.


def kernel_primitives() -> list[Any]:
    found = (getattr(sys.modules.get(module), name, None) for module, name in _KERNEL_PRIMITIVES)
    return list(filter(None, found))


def is_kernel(equation: Any) -> bool:
    # A `core_map` becomes one of the kernel primitives only while it is lowered.
    return equation.primitive.name in ("pallas_call", "mpmd_map", "core_map")


def kernel_jaxprs(params: Mapping[str, Any]) -> list[Any]:
    return list(params.get("jaxprs") or [params["jaxpr"]])


def is_jaxpr(value: object) -> bool:
    return isinstance(value, _JAXPR_TYPES)


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        yield from filter(is_jaxpr, value if isinstance(value, tuple) else (value,))


def every_equation(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from every_equation(inner)


def of(jaxpr: Any) -> Survey:
    return _survey(jaxpr, {})


def _survey(jaxpr: Any, known: dict[int, Survey]) -> Survey:
    if id(jaxpr) in known:
        return known[id(jaxpr)]
    seconds, kernels, has_open_loop, calls_export = 0.0, 0, False, False
    for equation in jaxpr.eqns:
        if is_kernel(equation):
            if not equation.params["interpret"]:
                kernels += 1
            has_open_loop = True
        elif parts := [_survey(inner, known) for inner in inner_jaxprs(equation)]:
            times = [part.seconds for part in parts]
            once = min(times) if equation.primitive is lax.cond_p else sum(times)
            seconds += once * _repetitions(equation)
            kernels += sum(part.kernels for part in parts)
            has_open_loop |= equation.primitive is lax.while_p
            has_open_loop |= any(part.has_open_loop for part in parts)
            calls_export |= any(part.calls_export for part in parts)
        else:
            calls_export |= equation.primitive.name == "call_exported"
            seconds += _seconds(equation)
    known[id(jaxpr)] = Survey(seconds, kernels, has_open_loop, calls_export)
    return known[id(jaxpr)]


def _repetitions(equation: Any) -> int:
    if equation.primitive is lax.scan_p:
        return int(equation.params["length"])
    return int(equation.params["mesh"].size) if equation.primitive.name == "shard_map" else 1


def _seconds(equation: Any) -> float:
    results = sum(math.prod(getattr(result.aval, "shape", ())) for result in equation.outvars)
    if equation.primitive is lax.dot_general_p:
        (contracted, _), _ = equation.params["dimension_numbers"]
        per_result = terms.of_dot(equation.invars[0].aval.shape, contracted)
    elif equation.primitive is lax.conv_general_dilated_p:
        filter_axis = equation.params["dimension_numbers"].rhs_spec[0]
        per_result = terms.of_convolution(equation.invars[1].aval.shape, filter_axis)
    elif equation.primitive.name == "ragged_dot_general":
        # The CPU multiplies every row by every group.
        left, right = (operand.aval.shape for operand in equation.invars[:2])
        return float(left[0] * math.prod(right) / _MULTIPLICATIONS_A_SECOND)
    else:
        return float(results / _ELEMENTS_A_SECOND)
    return float(results * per_result / _MULTIPLICATIONS_A_SECOND)
