"""JAX's `test_stateful_matmul` expects this agreement of a real v5e."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl


def test_a_kernel_that_adds_in_blocks_agrees_with_xla_in_every_bit():
    left, right = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)

    def kernel(left_ref, right_ref, out_ref):
        blocks = [slice(start, start + 128) for start in range(0, 512, 128)]
        out_ref[...] = sum(left_ref[:, block] @ right_ref[block, :] for block in blocks)

    blocked = pl.pallas_call(kernel, jax.ShapeDtypeStruct(left.shape, left.dtype))(left, right)
    np.testing.assert_array_equal(blocked, jnp.matmul(left, right))


def test_every_term_is_added_once_wherever_the_axes_lie():
    choose = np.random.default_rng(0)
    left = choose.integers(-8, 8, (3, 384, 2, 5)).astype(np.float32)
    right = choose.integers(-8, 8, (2, 4, 384, 3)).astype(jnp.bfloat16)
    result = jax.lax.dot_general(left, right, (((1,), (2,)), ((2, 0), (0, 3))))
    expected = np.einsum("akbm,bnka->bamn", left, right.astype(np.float32))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.multiaccelerator
def test_each_shard_of_a_shard_map_adds_in_the_same_order():
    left, right = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)
    mesh = jax.sharding.Mesh(jax.devices()[:2], "rows")
    rows, whole = jax.sharding.PartitionSpec("rows"), jax.sharding.PartitionSpec()
    product = jax.shard_map(jnp.matmul, mesh=mesh, in_specs=(rows, whole), out_specs=rows)
    np.testing.assert_array_equal(jax.jit(product)(left, right), jnp.matmul(left, right))
