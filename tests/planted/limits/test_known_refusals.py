"""A program for each row of the table of known refusals. With libtpu, these check the rows."""

import contextlib
import operator

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl
from jax.experimental.custom_partitioning import custom_partitioning
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from accelci_pytest.simulation.known_refusals import TABLE

TYPES = {"v5e": "v5e-4", "v6e": "v6e-4"}


def matrix(dtype):
    return jax.ShapeDtypeStruct((128, 128), dtype)


def kernel_of(body, dtype, result=None):
    def kernel(x_ref, out_ref):
        out_ref[...] = body(x_ref[...])

    return pl.pallas_call(kernel, matrix(result or dtype)), matrix(dtype)


def of_scalars(combine, dtype):
    def kernel(x_ref, out_ref):
        out_ref[0] = combine(x_ref[0], x_ref[1])

    pair, in_smem = jax.ShapeDtypeStruct((2,), dtype), pl.BlockSpec(memory_space=pltpu.SMEM)
    return pl.pallas_call(kernel, pair, in_specs=[in_smem], out_specs=in_smem), pair


def widened(combine):
    return lambda x, y: combine(x.astype("int32"), y.astype("int32")).astype(x.dtype)


def square(dtype, result):
    return kernel_of(lambda x: jnp.dot(x, x, preferred_element_type=result), dtype, result)


PROGRAMS = {
    "unknown_custom_call": (jax.ffi.ffi_call("my_kernel", matrix("float32")), matrix("float32")),
    "complex128_fft": (jnp.fft.fft, matrix("complex128")),
    "float16_load": kernel_of(lambda x: x.astype("float32"), "float16", "float32"),
    "int8_product": kernel_of(lambda x: x * x, "int8"),
    "narrow_vector_sum": kernel_of(lambda x: x + x, "int8"),
    "narrow_scalars": of_scalars(operator.add, "int16"),
    "integer_matmul": square("int8", "int32"),
    "bfloat16_matmul": square("bfloat16", "float32"),
    "float8_e4m3b11fnuz_matmul": square("float8_e4m3b11fnuz", "float32"),
}
CASES = [
    pytest.param(row, generation, id=f"{row.name}-{generation}")
    for row in TABLE
    if row.name != "custom_partitioning"  # It needs devices, and has a test of its own.
    for generation in row.generations
]


@pytest.mark.parametrize(("row", "generation"), CASES)
def test_row(tpu_compiler, row, generation):
    tpu = tpu_compiler(TYPES.get(generation, f"{generation}-8"))
    # For another JAX, the lowering level only warns, and libtpu may say either.
    expecting = pytest.raises if row.holds_for(jax.__version__) else contextlib.suppress
    with jax.enable_x64(row.name == "complex128_fft"), expecting(tpu.Rejected):
        tpu.compile(*PROGRAMS[row.name])


@pytest.mark.multiaccelerator
@pytest.mark.skipif(not TABLE[0].holds_for(jax.__version__), reason="it only warns")
def test_custom_partitioning():
    negate = custom_partitioning(lambda x: -x)
    negate.def_partition(
        lambda mesh, args, result: (mesh, jnp.negative, result.sharding, (args[0].sharding,)),
        sharding_rule="i -> i",
    )
    assert jax.jit(negate)(jnp.ones(8)).max() == -1
    sharding = NamedSharding(Mesh(jax.devices(), ("x",)), P("x"))
    with pytest.raises(jax.errors.JaxRuntimeError, match="CustomSPMDPartitioning not found"):
        jax.jit(negate)(jax.device_put(jnp.ones(8), sharding))


@pytest.mark.parametrize(
    "program",
    [
        square("int8", "int32"),
        square("bfloat16", "float32"),
        kernel_of(lambda x: (x.astype("int32") + 1).astype("int8"), "int8"),
        kernel_of(lambda x: x * 1 + 0, "int8"),
        kernel_of(lambda x: widened(operator.add)(x, x), "int8"),
        *(of_scalars(widened(each), "int16") for each in (operator.add, operator.mul, jnp.maximum)),
        (jnp.fft.fft, matrix("complex64")),
        (jnp.linalg.qr, matrix("float32")),
    ],
)
def test_what_a_v6e_has(program):
    jax.jit(program[0]).lower(program[1]).compile()
