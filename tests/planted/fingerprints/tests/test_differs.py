"""Each still passes after the change, and sends a chip something else."""

import jax
import jax.numpy as jnp
import pytest
from mylib import ops


@pytest.mark.parametrize(
    "name",
    [
        "program",
        "kernel",
        "late_scalar",
        "late_array",
        "steps",
        "in_order",
        "with_options",
        "only_compiled",
    ],
)
@pytest.mark.parametrize("again", range(2))
def test_traffic(name, x, again):
    getattr(ops, name)(x)


def test_operands_swapped(x):
    ops.swapped(x, x + 1)


def test_only_sent():
    ops.sent()


def test_sent_shard_by_shard():
    ops.from_callback()


def test_large_constant():
    ops.large_constant(1.0)


@pytest.mark.parametrize("again", range(2))
def test_cached_call(again):
    assert ops.cached_on_host() == 1


def test_other_ref():
    ops.through_a_ref()


def test_seed():
    jax.random.bits(ops.key())


@pytest.mark.multiaccelerator
def test_other_device(x):
    ops.placed(x)


@pytest.fixture(scope="module")
def made():
    return ops.for_fixture()


@pytest.fixture(scope="module")
def asked_for(request):
    return request.getfixturevalue("made")


@pytest.fixture(scope="module")
def torn_down():
    yield
    ops.for_teardown()


@pytest.mark.parametrize("again", range(2))
@pytest.mark.parametrize("name", ["made", "asked_for", "torn_down"])
def test_fixture(request, name, again):
    request.getfixturevalue(name)
    jnp.ones(1)
