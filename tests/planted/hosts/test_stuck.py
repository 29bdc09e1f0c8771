"""After each `test_bad_*` here, the hosts have to be started anew."""

import os
import signal

import jax
import numpy as np
from jax._src import distributed
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

HOST = jax.process_index()


def test_bad_crash():
    if HOST:
        os.kill(os.getpid(), signal.SIGSEGV)
    multihost_utils.sync_global_devices("after the crash")


def test_bad_wait_for_a_host_that_has_failed():
    assert HOST == 0
    distributed.global_state.client.wait_at_barrier("saved", 3_600_000)


def test_bad_argument_on_one_host():
    spread = NamedSharding(Mesh(jax.devices(), ("x",)), PartitionSpec("x"))
    array, total = jax.jit(lambda: np.arange(8), out_shardings=spread)(), jax.jit(lambda x: x.sum())
    total(array).block_until_ready()
    if HOST:
        array.delete()
    total(array)  # Host 0 does not wait for the result.


def test_later_test():
    assert multihost_utils.process_allgather(np.int32(HOST)).tolist() == [0, 1]
