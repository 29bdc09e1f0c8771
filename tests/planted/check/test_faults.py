"""Ordinary tests that pass on a CPU and hold a program that a v5e's compiler rejects.

tests/e2e/test_compile_check.py runs them. A real TPU fails them too.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

MATRIX = np.arange(16, dtype=np.float32).reshape(4, 4) + np.eye(4, dtype=np.float32)
ON_CPU = jax.default_backend() == "cpu"
TILE = np.ones((8, 128), np.float32)


def apply(body, x, **options):
    def kernel(x_ref, out_ref):
        out_ref[...] = body(x_ref[...])

    out = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(kernel, out, interpret=ON_CPU, **options)(x)


def blocks(*shape):
    block = pl.BlockSpec(shape, lambda i: (i, 0))
    return {"in_specs": [block], "out_specs": block}


@jax.jit
def spectral_radius(matrix):
    return jnp.abs(jnp.linalg.eigvals(matrix)).max()


def test_jitted_eig():
    assert spectral_radius(MATRIX) > 30


def test_jitted_eig_that_an_earlier_test_compiled():
    assert spectral_radius(MATRIX) < 40


def test_eager_schur():
    form, _ = jax.scipy.linalg.schur(MATRIX)
    assert np.allclose(np.tril(form, -2), 0)


def test_eager_hessenberg():
    assert np.allclose(np.tril(jax.scipy.linalg.hessenberg(MATRIX), -2), 0)


def test_pivoted_qr():
    assert jax.scipy.linalg.qr(MATRIX, pivoting=True)[2][0] == 3


def test_complex128_fft():
    with jax.enable_x64():
        assert jnp.fft.fft(np.ones(8, np.complex128))[0] == 8


def test_fault_in_the_backward_pass_alone():
    @jax.custom_vjp
    def double(x):
        return 2 * x

    double.defvjp(lambda x: (2 * x, x), lambda x, g: (g * jnp.linalg.eigvals(x).real.max(),))
    assert jax.grad(lambda x: double(x).sum())(MATRIX).min() > 30


def test_cpu_only_ffi_target():
    def solve(x):
        call = jax.ffi.ffi_call("my_cpu_kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))
        return jax.lax.platform_dependent(x, cpu=jnp.negative, default=call)

    assert jax.jit(solve)(TILE).max() == -1


def test_ahead_of_time_program_beyond_hbm():
    shape = jax.ShapeDtypeStruct((65536, 65536), jnp.float32)
    assert jax.jit(lambda a, b: a @ b).lower(shape, shape).compile().memory_analysis()


def test_pallas_block_shape():
    assert apply(lambda x: x + 1, np.ones((8, 8), np.float32), grid=(2,), **blocks(4, 4))[0, 0] == 2


def test_pallas_vmem_overflow():
    def kernel(x_ref, out_ref):
        out_ref[...] = x_ref[:8, :128]

    out = jax.ShapeDtypeStruct(TILE.shape, TILE.dtype)
    whole = np.ones((8192, 4224), np.float32)  # One block of 132 MiB.
    assert pl.pallas_call(kernel, out, interpret=ON_CPU)(whole).min() == 1


def test_pallas_missing_lowering():
    assert apply(lambda x: jnp.sort(x, axis=1), TILE)[0, 0] == 1


def test_pallas_float16():
    assert apply(lambda x: x + x, TILE.astype(np.float16))[0, 0] == 2


def test_pallas_int8_arithmetic():
    assert apply(lambda x: x * x, np.ones((32, 128), np.int8))[0, 0] == 1


@pytest.mark.multiaccelerator
def test_sharded_schur():
    mesh = Mesh(np.array(jax.devices()), ("x",))
    batch = jax.device_put(np.stack([MATRIX] * mesh.size), NamedSharding(mesh, P("x")))
    assert jax.jit(jax.vmap(jax.scipy.linalg.schur))(batch)[0].shape == batch.shape


@pytest.mark.multiaccelerator
def test_eig_in_shard_map():
    mesh = Mesh(np.array(jax.devices()), ("x",))
    each = jax.shard_map(jnp.linalg.eigvals, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    assert jax.jit(each)(np.stack([MATRIX] * mesh.size)).shape == (mesh.size, 4)


@pytest.mark.multiaccelerator
def test_custom_partitioning():
    negate = custom_partitioning(lambda x: -x)
    negate.def_partition(
        lambda mesh, args, result: (mesh, jnp.negative, result.sharding, (args[0].sharding,)),
        sharding_rule="i j -> i j",
    )
    sharding = NamedSharding(Mesh(np.array(jax.devices()[:2]), ("x",)), P("x"))
    assert jax.jit(negate)(jax.device_put(TILE, sharding)).max() == -1
