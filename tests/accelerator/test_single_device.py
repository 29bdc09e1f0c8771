"""Results that any one device must get right, checked against NumPy or a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

RNG_SEED = 0


def normal(*shape):
    return np.random.default_rng([RNG_SEED, *shape]).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [(jnp.float32, "highest", 1e-3), (jnp.bfloat16, "default", 0.5)],
    ids=["float32", "bfloat16"],
)
def test_jitted_matmul(dtype, precision, tolerance):
    a, b = normal(128, 256), normal(256, 64)

    @jax.jit
    def matmul(a, b):
        return jnp.dot(a, b, precision=precision, preferred_element_type=jnp.float32)

    result = matmul(jnp.asarray(a, dtype), jnp.asarray(b, dtype))
    np.testing.assert_allclose(result, a @ b, atol=tolerance)


def test_gradient_of_logsumexp_is_softmax():
    x = normal(512)
    expected = np.exp(x) / np.exp(x).sum()
    np.testing.assert_allclose(jax.grad(jax.nn.logsumexp)(x), expected, rtol=1e-3)


def test_scan_matches_a_python_loop():
    xs = normal(32, 8)
    expected = np.zeros(8, np.float32)
    for x in xs:
        expected = 0.9 * expected + x
    result, _ = jax.lax.scan(lambda carry, x: (0.9 * carry + x, None), jnp.zeros(8), xs)
    np.testing.assert_allclose(result, expected, atol=1e-4)


def test_sort_and_scatter():
    buckets = np.random.default_rng(RNG_SEED).integers(0, 16, 1000, dtype=np.int32)
    np.testing.assert_array_equal(jnp.sort(buckets), np.sort(buckets))
    counts = jnp.zeros(16, jnp.int32).at[buckets].add(1)
    np.testing.assert_array_equal(counts, np.bincount(buckets, minlength=16))


def test_training_step_fits_a_small_network():
    x = normal(256, 16)
    y = np.tanh(x @ normal(16, 1) / 4)

    def loss(params):
        hidden = jnp.tanh(x @ params["in"])
        return jnp.mean((hidden @ params["out"] - y) ** 2)

    @jax.jit
    def step(params):
        value, grads = jax.value_and_grad(loss)(params)
        return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads), value

    params, first = step({"in": normal(16, 32) / 4, "out": normal(32, 1) / 6})
    for _ in range(100):
        params, last = step(params)
    assert last < first / 10
