"""Tests for the two hosts of a v5p-16. A real slice fails or hangs in each `test_bad_*`.

tests/e2e/test_multi_host.py runs them under `--multi-host`.
"""

import contextlib
import unittest

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import mesh_utils, multihost_utils
from jax.experimental import pallas as pl
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

HOST = jax.process_index()
MESH = Mesh(np.array(jax.devices()), ("x",))
SPREAD, EVERYWHERE = NamedSharding(MESH, P("x")), NamedSharding(MESH, P())


@pytest.fixture(scope="module")
def spread():
    array = jax.jit(lambda: jnp.arange(16), out_shardings=SPREAD)()
    yield array
    assert jnp.sum(array) == 120  # A fixture's teardown may need every host too.


def test_each_host_has_its_own_chips():
    assert (jax.process_count(), jax.device_count(), jax.local_device_count()) == (2, 8, 4)
    assert [d.coords for d in jax.local_devices()] == [[x, y, HOST] for y in (0, 1) for x in (0, 1)]
    assert [device.id for device in jax.devices()] == list(range(8))
    assert multihost_utils.process_allgather(np.int32(HOST)).tolist() == [0, 1]
    assert mesh_utils.create_device_mesh((2, 4)).size == 8


def test_only_a_hosts_own_shards_are_addressable(spread):
    own = np.concatenate([shard.data for shard in spread.addressable_shards])
    assert own.tolist() == list(range(8 * HOST, 8 * HOST + 8))
    assert jax.jit(lambda x: x, out_shardings=EVERYWHERE)(spread).tolist() == list(range(16))


def test_copy_to_another_host():
    first, last = jax.devices()[0], jax.devices()[-1]
    source = jax.sharding.SingleDeviceSharding(first)
    shards = [] if HOST else [jax.device_put(np.arange(3), first)]
    array = jax.make_array_from_single_device_arrays((3,), source, shards, dtype=np.int32)
    copied = jax.device_put(array, jax.sharding.SingleDeviceSharding(last))
    assert [shard.data.tolist() for shard in copied.addressable_shards] == [[0, 1, 2]] * HOST


def test_bad_fetch(spread):
    np.asarray(spread)


def test_bad_assertion_before_a_collective(spread):
    print("only this host printed it" * HOST)
    assert HOST == 0
    jnp.sum(spread)


def test_bad_programs_differ(spread):
    (jnp.max if HOST else jnp.min)(spread)


def test_bad_constants_differ(spread):
    jax.jit(lambda x: x.sum() + HOST)(spread)


def test_bad_program_on_one_host_even_if_caught(spread):
    jnp.sum(spread), jnp.sum(spread)  # JAX would now run it without Python.
    if HOST == 0:
        with contextlib.suppress(BaseException):
            jnp.sum(spread)


@pytest.mark.parametrize("host", [HOST])
def test_bad_id(spread, host):
    pass


def test_work_on_one_hosts_own_devices(spread):
    if HOST:
        assert jnp.ones(3).sum() == 3
    assert jnp.sum(spread) == 120


@pytest.fixture
def broken_on_one_host():
    if HOST:
        raise OSError("no such disk")


def test_bad_fixture(broken_on_one_host):
    pass


@pytest.mark.skipif(HOST == 1, reason="only the first host writes")
def test_skipped_on_one_host():
    pass


@pytest.mark.xfail(raises=RuntimeError, strict=True)
def test_expected_failure(spread):
    np.asarray(spread)


class Case(unittest.TestCase):
    def test_bad_subtest(self):
        for number in range(HOST + 1):
            with self.subTest(number):
                assert number == 0


def copied_by_a_kernel():
    def kernel(x_ref, out_ref):
        out_ref[...] = x_ref[...]

    copy = pl.pallas_call(kernel, jax.ShapeDtypeStruct((8, 128), jnp.float32))
    each = jax.shard_map(copy, mesh=MESH, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    return jax.jit(lambda: each(jnp.ones((64, 128))))()


def test_kernel_over_all_hosts():
    assert copied_by_a_kernel().sum() == 64 * 128


def test_bad_program_on_one_host_after_stand_in_values():
    copied = copied_by_a_kernel()
    if HOST:
        copied.sum()


def test_each_host_is_the_same_worker_with_a_hash_seed_of_its_own(worker_id):
    assert worker_id == "gw0"
    assert len(set(multihost_utils.process_allgather(np.int32(hash("a") % 2**31)))) == 2
