"""What libtpu is known to refuse, though JAX's lowering lets it through.

tests/planted/limits/test_known_refusals.py has a program for each row, for libtpu to check.
"""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from accelci_pytest.simulation.contents import Instruction

_EVERY_GENERATION = ("v2", "v3", "v4", "v5e", "v5p", "v6e", "v7x")
_MOSAIC = "INTERNAL: Mosaic failed to compile TPU kernel: "
# libtpu's other targets have capitals, dots or dashes in their names.
_LOWER_CASE_TARGETS = re.compile(
    "annotate_device_placement|control_dep|dce_sink|fused|ragged_all_to_all|shape_assertion"
    "|xla_.*|tpu_.*"
)
# MLIR may turn `and`, `or`, `xor`, `max` and `min` of int32 into narrow ones, so they are left out.
_INTEGER_ARITHMETIC = "addi subi muli divsi divui shli shrsi shrui"


class Surroundings(NamedTuple):
    """Facts about the program that holds an instruction, for a row's `applies`."""

    devices: int
    has_handler_for: Callable[[str], bool]  # Whether a custom call's target may be registered.


class KnownRefusal(NamedTuple):
    name: str
    instructions: Collection[str]
    applies: Callable[[Instruction, Surroundings], bool]
    error: str  # Starts like libtpu's message. May hold an instruction's `{name}` or `{target}`.
    generations: Collection[str]
    jax_versions: tuple[str, str]  # The first and the last that the evidence covers.
    evidence: str

    def holds_for(self, jax_version: str) -> bool:
        first, last = map(_release, self.jax_versions)
        return first <= _release(jax_version) <= last


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def _is_unknown_call(call: Instruction, program: Surroundings) -> bool:
    is_named_as_a_users = re.fullmatch(r"[a-z][a-z0-9_]*", call.target)
    if not is_named_as_a_users or _LOWER_CASE_TARGETS.fullmatch(call.target):
        return False
    return not program.has_handler_for(call.target)


TABLE = (
    KnownRefusal(
        name="custom_partitioning",
        instructions=["stablehlo.custom_call"],
        applies=lambda call, program: (
            call.target == "CustomSPMDPartitioning" and program.devices > 1
        ),
        error="INVALID_ARGUMENT: Custom emitter for CustomSPMDPartitioning not found",
        generations=_EVERY_GENERATION,
        jax_versions=("0.6.2", "0.12.2"),
        evidence="libtpu refused it for a v5e, and so did a chip in jax-ml/jax#38196. "
        "JAX skips its tests of custom_partitioning on every Cloud TPU.",
    ),
    KnownRefusal(
        name="unknown_custom_call",
        instructions=["stablehlo.custom_call"],
        applies=_is_unknown_call,
        error="INVALID_ARGUMENT: Custom emitter for {target} not found. A TPU cannot call CPU or "
        "GPU code. Give it a branch of its own with jax.lax.platform_dependent.",
        generations=_EVERY_GENERATION,
        jax_versions=("0.10.2", "0.12.2"),
        evidence="libtpu refused it for a v5e, and for each generation in the compiler level's "
        "own proof.",
    ),
    KnownRefusal(
        name="complex128_fft",
        instructions=["stablehlo.fft"],
        applies=lambda fft, _: fft.elements[0] == "complex<f64>",
        error="UNIMPLEMENTED: Unexpected operand type for FFT: c128. Use complex64.",
        generations=_EVERY_GENERATION,
        jax_versions=("0.10.2", "0.12.2"),
        evidence="libtpu refused it for a v5e. JAX's tests leave complex128 out on every TPU.",
    ),
    KnownRefusal(
        name="float16_load",
        instructions=["vector.load", "tpu.vector_load"],
        applies=lambda load, _: load.elements[-1] == "f16",
        error=f"{_MOSAIC}Invalid vector type for load: f16. Use bfloat16 or float32.",
        generations=_EVERY_GENERATION,
        jax_versions=("0.6.2", "0.12.2"),
        evidence="libtpu refused it for a v5e. JAX's Pallas tests skip float16 on every TPU.",
    ),
    KnownRefusal(
        name="int8_product",
        instructions=["arith.muli"],
        applies=lambda product, _: "i8" in product.elements,
        error=f"{_MOSAIC}it multiplies no vectors of i8. Cast them to int32.",
        generations=("v5e",),
        jax_versions=("0.10.2", "0.12.2"),
        evidence="libtpu refused it.",
    ),
    KnownRefusal(
        name="narrow_vector_sum",
        instructions=["arith.addi"],
        applies=lambda addition, _: not {"i4", "i8"}.isdisjoint(addition.elements),
        error=f"{_MOSAIC}Not implemented: Only vector<i16> and vector<i32> are supported in a "
        "sum. Cast the terms to int32.",
        generations=_EVERY_GENERATION,
        jax_versions=("0.7.2", "0.11.0"),
        evidence="JAX's test_vector_integer_addition expects this error on every TPU.",
    ),
    KnownRefusal(
        name="narrow_scalars",
        instructions=[f"arith.{name}" for name in _INTEGER_ARITHMETIC.split()],
        applies=lambda operation, _: not {"i4", "i8", "i16"}.isdisjoint(operation.integers),
        error=f"{_MOSAIC}Not implemented: Only i32 {{name}} is supported for scalars. Cast them "
        "to int32.",
        generations=_EVERY_GENERATION,
        jax_versions=("0.8.0", "0.11.0"),
        evidence="JAX's PallasScalarIOpsTest expects this error on every TPU.",
    ),
    KnownRefusal(
        name="integer_matmul",
        instructions=["tpu.matmul"],
        applies=lambda product, _: all(each.startswith("i") for each in product.elements),
        error=f"{_MOSAIC}Unsupported matmul RHS type on target: an integer. Cast it to float32.",
        generations=("v2", "v3", "v4"),
        jax_versions=("0.6.2", "0.11.0"),
        evidence="A v4 refused it in jax-ml/jax#37367. JAX's Pallas tests skip it before v5.",
    ),
    KnownRefusal(
        name="bfloat16_matmul",
        instructions=["tpu.matmul"],
        applies=lambda product, _: product.elements[:2] == ("bf16", "bf16"),
        error=f"{_MOSAIC}Unsupported input data type in matrix multiplication: bf16. Use float32.",
        generations=("v2", "v3"),
        jax_versions=("0.6.2", "0.11.0"),
        evidence="A v3 refused it in jax-ml/jax#18595. JAX's Pallas tests skip it before v4.",
    ),
    KnownRefusal(
        name="float8_e4m3b11fnuz_matmul",
        instructions=["tpu.matmul"],
        applies=lambda product, _: "f8E4M3B11FNUZ" in product.elements[:2],
        error=f"{_MOSAIC}this generation multiplies no float8_e4m3b11fnuz matrices. Cast them to "
        "bfloat16.",
        generations=("v2", "v3", "v4", "v7x"),
        jax_versions=("0.10.2", "0.11.0"),
        evidence="JAX's Pallas tests skip it on these, and its is_matmul_supported says no.",
    ),
)
INSTRUCTIONS = frozenset(name for row in TABLE for name in row.instructions)
