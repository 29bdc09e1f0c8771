"""Pallas TPU kernels. They set no interpret flag: a simulated run interprets them."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

try:
    from jax import pallas as pl
except ImportError:
    from jax.experimental import pallas as pl


@pytest.fixture(autouse=True)
def _pinned_to_a_chip():
    if "TPU_VISIBLE_CHIPS" not in os.environ and jax.default_backend() != "tpu":
        pytest.skip("needs a TPU, real or simulated")


def test_blocked_add():
    def kernel(x_ref, y_ref, out_ref):
        out_ref[...] = x_ref[...] + y_ref[...]

    x = jnp.arange(32 * 256, dtype=jnp.float32).reshape(32, 256)
    block = pl.BlockSpec((8, 128), lambda i, j: (i, j))
    out = jax.ShapeDtypeStruct(x.shape, x.dtype)
    add = pl.pallas_call(kernel, out, grid=(4, 2), in_specs=[block, block], out_specs=block)
    np.testing.assert_array_equal(add(x, 2 * x), 3 * np.asarray(x))


def test_matmul_accumulates_over_the_grid():
    def kernel(a_ref, b_ref, out_ref):
        @pl.when(pl.program_id(0) == 0)
        def _():
            out_ref[...] = jnp.zeros_like(out_ref)

        out_ref[...] += a_ref[...] @ b_ref[...]

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((128, 256), (256, 128)))
    matmul = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((128, 128), jnp.float32),
        grid=(2,),
        in_specs=[
            pl.BlockSpec((128, 128), lambda k: (0, k)),
            pl.BlockSpec((128, 128), lambda k: (k, 0)),
        ],
        out_specs=pl.BlockSpec((128, 128), lambda k: (0, 0)),
    )
    np.testing.assert_array_equal(jax.jit(matmul)(a, b), a @ b)
