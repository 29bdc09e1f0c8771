"""Sharding and collectives over every device of the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

pytestmark = pytest.mark.multiaccelerator


@pytest.fixture
def mesh():
    if jax.device_count() < 2:
        pytest.skip("needs two devices or more")
    return Mesh(np.array(jax.devices()), ("x",))


def rows(mesh, per_device=8, columns=128):
    """Make an array of small whole numbers, which every precision adds and multiplies exactly."""
    shape = (mesh.size * per_device, columns)
    host = np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)
    return host, jax.device_put(host, NamedSharding(mesh, P("x")))


def on_each_device(function, mesh, out=("x",)):
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P(*out)))


def test_sharded_matmul(mesh):
    host, x = rows(mesh)
    assert {shard.device for shard in x.addressable_shards} == set(jax.devices())
    np.testing.assert_array_equal(jax.jit(lambda x: x.T @ x)(x), host.T @ host)


def test_psum(mesh):
    host, x = rows(mesh)
    total = on_each_device(lambda block: jax.lax.psum(block, "x"), mesh, out=())(x)
    np.testing.assert_array_equal(total, host.reshape(mesh.size, 8, 128).sum(0))


def test_ppermute_around_the_ring(mesh):
    host, x = rows(mesh)
    ring = [(i, (i + 1) % mesh.size) for i in range(mesh.size)]
    shifted = on_each_device(lambda block: jax.lax.ppermute(block, "x", ring), mesh)(x)
    np.testing.assert_array_equal(shifted, np.roll(host, 8, axis=0))


def test_data_parallel_gradient(mesh):
    host, x = rows(mesh)
    weights = np.ones(128, np.float32)

    def loss(weights, x):
        return jnp.sum(jnp.dot(x, weights, precision="highest") ** 2)

    gradient = jax.jit(jax.grad(loss))(weights, x)
    np.testing.assert_allclose(gradient, 2 * host.T @ (host @ weights), rtol=1e-5, atol=1e-2)
