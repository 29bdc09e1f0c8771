"""Real TPUs printed these values. docs/simulation.md names the sources."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax.experimental import pallas as pl

BETWEEN = np.float32(1.00390625)  # It lies halfway between two bfloat16 numbers.
EXACT = 1.0078277587890625


def test_a_small_product():
    left = jnp.array([[0.3744, 0.1656], [0.4707, 0.1663]])
    right = jnp.array([[0.3946, 0.1186], [0.1569, 0.3145]])
    printed = np.float32([[0.17405128, 0.09669876], [0.21180916, 0.10805416]])
    assert (left @ right == printed).all()


def test_an_einsum_of_whole_numbers():
    a = np.arange(40, dtype=np.float32).reshape(4, 1, 10)
    b = np.arange(320, dtype=np.float32).reshape(8, 10, 4)
    error = abs(jnp.einsum("ijk,lkm->imjl", a, b) - np.einsum("ijk,lkm->imjl", a, b))
    assert (np.count_nonzero(error), error.max()) == (16, 345)


@pytest.mark.parametrize(
    ("precision", "expected"),
    [(None, 1), ("bfloat16", 1), ("BF16_BF16_F32", 1), ("high", EXACT), ("highest", EXACT)],
)
def test_a_square_on_the_diagonal(precision, expected):
    x = np.eye(4, dtype=np.float32) * BETWEEN
    assert jnp.matmul(x, x, precision=precision)[0, 0] == expected
    with jax.default_matmul_precision(precision):
        assert jnp.matmul(x, x)[0, 0] == expected


def test_a_product_row_by_row_is_not_rounded():
    x = np.eye(4, dtype=np.float32) * BETWEEN
    assert jax.lax.map(lambda row: row @ x, x)[0, 0] == EXACT


def test_gradients_kernels_and_convolutions_are_rounded_but_the_host_is_not():
    x = np.eye(128, dtype=np.float32) * BETWEEN

    def kernel(x_ref, out_ref):
        out_ref[...] = x_ref[...] @ x_ref[...]

    assert pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)[0, 0] == 1
    assert jax.grad(lambda w: (w @ x)[0, 0] * BETWEEN)(x)[0, 0] == 1
    assert jnp.convolve(x[0], x[0, :2])[0] == 1
    with jax.default_device(jax.devices("cpu")[0]):
        assert jnp.matmul(x, x)[0, 0] == EXACT


def test_exported_products_are_rounded_too():
    x = np.eye(4, dtype=np.float32) * BETWEEN

    def products(x):
        exact = jnp.matmul(x, x, precision="highest")
        return (x @ x)[0, 0], jnp.convolve(x[0], x[0, :2])[0], exact[0, 0]

    assert export.export(jax.jit(products))(x).call(x) == (1, 1, EXACT)
