"""The rounding reaches a product however it gets into the program. No TPU printed these values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.experimental import pallas as pl
from jax.experimental.compute_on import compute_on

BETWEEN = np.float32(1.00390625)  # Halfway between two bfloat16 numbers, and rounded to 1.
EXACT = BETWEEN * BETWEEN
DIAGONAL = np.eye(128, dtype=np.float32) * BETWEEN


def exported(function, *arguments):
    """Return a function that JAX has only as StableHLO."""
    return export.export(jax.jit(function))(*arguments).call


def called_directly(function, *arguments):
    return function


both_ways = pytest.mark.parametrize("prepare", [called_directly, exported])


@both_ways
def test_both_parts_of_a_complex_operand_are_rounded(prepare):
    x = DIAGONAL * np.complex64(1 + 1j)
    assert prepare(jnp.matmul, x, x)(x, x)[0, 0] == 2j


def test_a_complex_convolution_is_rounded():
    x = DIAGONAL[0] * np.complex64(1 + 1j)
    assert jnp.convolve(x, x[:2])[0] == 2j


@both_ways
@pytest.mark.parametrize(("algorithm", "is_exact"), [("X3", False), ("X6", True)])
def test_three_passes_lose_the_last_bits_and_six_do_not(prepare, algorithm, is_exact):
    def product(left, right):
        return lax.dot(left, right, precision=f"BF16_BF16_F32_{algorithm}")

    identity = np.eye(4, dtype=np.float32)
    x = identity * np.float32(1 + 2**-8 + 2**-20)
    result = prepare(product, x, identity)(x, identity)[0, 0]
    assert result == (x[0, 0] if is_exact else BETWEEN)


def test_an_integer_operand_is_not_rounded():
    assert jnp.matmul(np.eye(128, dtype=np.int32) * 257, DIAGONAL)[0, 0] == 257


def test_an_exported_sum_has_the_same_order():
    left, right = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)
    result = exported(jnp.matmul, left, right)(left, right)
    np.testing.assert_array_equal(result, jnp.matmul(left, right))


def test_a_symbolic_shape_counts_with_the_size_that_it_is_called_with():
    rows = jax.ShapeDtypeStruct(export.symbolic_shape("rows, 128"), np.float32)
    product = exported(jnp.matmul, rows, DIAGONAL)
    assert product(DIAGONAL[:2], DIAGONAL)[0, 0] == 1
    assert product(DIAGONAL[:1], DIAGONAL)[0, 0] == EXACT


def test_a_single_row_is_rounded_in_a_kernel():
    def kernel(row_ref, matrix_ref, out_ref):
        out_ref[...] = row_ref[...] @ matrix_ref[...]

    call = pl.pallas_call(kernel, jax.ShapeDtypeStruct((1, 128), np.float32))
    assert call(DIAGONAL[:1], DIAGONAL)[0, 0] == 1

    @jax.jit
    def outside_and_inside(row, matrix):
        return row @ matrix, call(row, matrix), row @ matrix

    assert [each[0, 0] for each in outside_and_inside(DIAGONAL[:1], DIAGONAL)] == [EXACT, 1, EXACT]


def test_a_product_that_is_offloaded_to_the_host_is_not_rounded(request):
    try:
        on_host = compute_on("device_host")(jnp.matmul)
    except TypeError:
        reason = "The simulation does not see the `compute_on` that wraps a function in a call."
        request.applymarker(pytest.mark.xfail(reason=reason))
        on_host = compute_on(
            jnp.matmul, compute_type="device_host", out_memory_spaces=jax.memory.Space.Device
        )
    assert jax.jit(on_host)(DIAGONAL, DIAGONAL)[0, 0] == EXACT
