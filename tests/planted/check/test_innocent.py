"""Tests that a TPU would pass, and that the compile check must neither fail nor disturb."""

import gc
import os
import warnings
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

MATRIX = np.diag(np.arange(3, dtype=np.float32))
TILE = np.ones((8, 128), np.float32)


def add_one(x):
    def kernel(x_ref, out_ref):
        out_ref[...] = x_ref[...] + 1

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def test_work_on_the_cpu_on_purpose():
    cpu = jax.devices("cpu")[0]
    assert jnp.linalg.eigvals(jax.device_put(MATRIX, cpu)).sum() == 3
    with jax.default_device(cpu):
        assert jnp.linalg.eigvals(MATRIX).sum() == 3


def test_host_callbacks(capfd):
    @jax.jit
    def function(x):
        jax.debug.print("called")
        return jax.pure_callback(lambda x: jnp.linalg.eigvals(x).real, x[0], x)

    assert function(MATRIX).sum() == 3
    jax.effects_barrier()
    assert capfd.readouterr() == ("called\n", "")


def test_platform_dependent_code():
    def function(x):
        return jax.lax.platform_dependent(
            x, cpu=lambda x: jnp.linalg.eigvals(x).real, default=jnp.diag
        )

    assert jax.jit(function)(MATRIX).sum() == 3


def test_traces_warnings_and_the_environment_are_as_without_the_check():
    traces, environment = [], dict(os.environ)

    @jax.jit
    def function(x):
        traces.append(x.shape)
        warnings.warn("once", stacklevel=1)
        return add_one(x)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert function(TILE).sum() == function(TILE).sum() == 2048
    assert (len(traces), len(caught), dict(os.environ)) == (1, 1, environment)
    jnp.sin(TILE)
    with jax.no_tracing(True):
        jnp.sin(TILE)


def test_closed_over_arrays_are_freed():
    array = jnp.arange(1000.0)
    reference = weakref.ref(array)
    jax.jit(lambda x, captured=array: x + captured)(1.0)
    del array
    gc.collect()
    assert reference() is None


def test_errors_stay_the_tests_own():
    with pytest.raises(TypeError, match="incompatible shapes"):
        jnp.ones(3) + jnp.ones(4)


def test_an_exported_function():
    assert jax.export.export(jax.jit(jnp.cos))(MATRIX).call(MATRIX).max() == 1


def test_a_kernel_with_scratch_memory_and_dma():
    def kernel(x_ref, out_ref, scratch, semaphore):
        pltpu.async_copy(x_ref, scratch, semaphore).wait()
        out_ref[...] = scratch[...] * 2

    call = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(TILE.shape, TILE.dtype),
        in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
        scratch_shapes=[pltpu.VMEM(TILE.shape, TILE.dtype), pltpu.SemaphoreType.DMA],
    )
    assert jax.lax.fori_loop(0, 2, lambda _, x: call(x), TILE).max() == 4


def test_a_kernel_over_a_core_mesh():
    def body(x_ref, out_ref):
        pltpu.sync_copy(x_ref, out_ref)

    if hasattr(pltpu, "create_tensorcore_mesh"):
        mesh = pltpu.create_tensorcore_mesh("core", num_cores=1)
    else:
        mesh = pltpu.TensorCoreMesh(axis_name="core", num_cores=1)
    assert (
        jax.jit(pl.kernel(body, jax.ShapeDtypeStruct(TILE.shape, TILE.dtype), mesh=mesh))(
            TILE
        ).max()
        == 1
    )


@pytest.mark.xfail(strict=True, reason="TPUs have no Schur decomposition")
def test_a_known_tpu_failure():
    assert jax.scipy.linalg.schur(MATRIX)[0].sum() == 3


@pytest.mark.multiaccelerator
def test_a_kernel_in_shard_map():
    mesh = Mesh(np.array(jax.devices()[:2]), ("x",))
    each = jax.shard_map(add_one, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    assert jax.jit(each)(np.tile(TILE, (2, 1))).min() == 2


@pytest.mark.multiaccelerator
def test_explicit_sharding_eager_shard_map_and_pmap():
    with jax.set_mesh(jax.make_mesh((2, jax.device_count() // 2), ("a", "b"))):
        x = jax.device_put(TILE, P("a"))
        assert (
            jax.shard_map(lambda x: jax.lax.psum(x, "a"), in_specs=P("a"), out_specs=P())(x).max()
            == 2
        )
    assert jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(np.ones(2)).max() == 2
