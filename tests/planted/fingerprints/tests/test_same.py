"""No change touches these."""

import importlib
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mylib import host_side, ops, registered


@pytest.mark.parametrize("again", range(2))
def test_renamed_program_and_kernel(x, again):
    assert ops.steady(x).min() == 2


@pytest.mark.parametrize("again", range(2))
def test_shared_fixture(shared, again):
    assert shared.sum() == 6


@pytest.mark.parametrize("again", range(2))
def test_first_to_import(again):
    assert importlib.import_module("mylib.lazy").TABLE.sum() == 21


def test_static_keyword_and_unused_arguments(x):
    for _ in range(3):
        dead = np.random.default_rng().random()
        assert ops.repeated(x, 2, scale=np.float64(2), dead=dead, unused="text").max() == 4


def test_donation_and_keys():
    x, key = jnp.zeros(3), jax.random.key(5)
    for _ in range(3):
        x, old = ops.consumed(x), x
        key, _ = jax.random.split(key)
    assert x.sum() == 9
    assert old is not x


@pytest.mark.parametrize("again", range(2))
def test_cached_call(again):
    assert ops.cached_table(3).sum() == 3


def test_files_of_its_own_making():
    with tempfile.TemporaryDirectory() as folder:
        tempfile.mkdtemp(dir=folder)
    Path("scratch.log").write_text(folder)
    assert Path("scratch.log").read_text() == folder
    Path("scratch.log").unlink()


def test_an_imports_warning_names_the_importer():
    with pytest.warns(DeprecationWarning, match="another") as caught:
        import mylib.deprecated  # noqa: F401
    assert caught[0].filename == __file__


def test_python_that_the_simulation_has_judged():
    assert host_side.scale(2) == 4
    assert registered


def test_jaxs_own_check_for_nans_still_works():
    with jax.debug_nans(True):
        for _ in range(2):
            jnp.log(jnp.ones(3))
        with pytest.raises(FloatingPointError):
            jnp.log(-jnp.ones(3))


@pytest.mark.multiaccelerator
def test_sharded():
    mesh = jax.sharding.Mesh(jax.devices(), ("a",))
    x = jax.device_put(np.arange(8.0), jax.NamedSharding(mesh, jax.sharding.PartitionSpec("a")))
    assert x.sum() == 28
