"""Kernels at the limits of a v6e's VMEM and SMEM. Both levels pass these tests, as a chip would."""

import functools

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

ROWS_A_MIB = 2048  # Of 128 float32 each.
TILE = jax.ShapeDtypeStruct((8, 128), jnp.float32)


def refused(words):
    return pytest.raises(jax.errors.JaxRuntimeError, match=words)


def beyond_default(size):
    return refused(f"size {size}.00M and limit 32.00M")


def compile_for(call, *shapes, **options):
    jax.jit(call, **options).lower(*shapes).compile()


def mebibytes(count):
    return jax.ShapeDtypeStruct((count * ROWS_A_MIB, 128), jnp.float32)


def touch(*refs):
    for ref in refs:
        ref[:8, :] = jnp.zeros((8, ref.shape[1]), ref.dtype)


def gated_product(rows, depth, columns):
    """The blocks of a kernel for which a v6e printed its sums."""

    def kernel(x_ref, gate_ref, up_ref, out_ref, *sums):
        touch(out_ref, *sums)

    weights = pl.BlockSpec((depth, columns), lambda i, j, k: (k, j))
    call = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((2 * rows, 2 * columns), jnp.bfloat16),
        grid=(2, 2, 2),
        in_specs=[pl.BlockSpec((rows, depth), lambda i, j, k: (i, k)), weights, weights],
        out_specs=pl.BlockSpec((rows, columns), lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((rows, columns), jnp.float32)] * 2,
    )
    shapes = (2 * rows, 2 * depth), *[(2 * depth, 2 * columns)] * 2
    compile_for(call, *(jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes))


@pytest.mark.parametrize(
    ("blocks", "size"), [((1024, 512, 3072), 50), ((2048, 512, 1536), 46), ((2048, 896, 1024), 38)]
)
def test_blocks_count_twice_and_scratch_once(blocks, size):
    with beyond_default(size):
        gated_product(*blocks)


def test_exactly_the_limit_fits():
    gated_product(2048, 512, 1024)


def fill_blocks(index_map, grid=(4, 1), **options):
    block = pl.BlockSpec((20 * ROWS_A_MIB, 128), index_map, **options)
    compile_for(pl.pallas_call(touch, mebibytes(80), grid=grid, out_specs=block))


def test_a_block_that_moves_has_two_buffers():
    with beyond_default(40):
        fill_blocks(lambda i, j: (i + j, 0))


@pytest.mark.parametrize("index_map", [lambda i, j: (1, 0), lambda i, j: (j, i % 1)])
def test_a_block_that_stays_has_one(index_map):
    fill_blocks(index_map)


def test_a_block_may_ask_for_one():
    fill_blocks(lambda i, j: (i, 0), pipeline_mode=pl.Buffered(1))


def test_a_whole_array_has_one_and_an_array_in_hbm_none():
    call = pl.pallas_call(
        lambda _, out_ref: touch(out_ref),
        mebibytes(20),
        in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
    )
    compile_for(call, mebibytes(200))


def test_a_narrow_block_is_padded():
    block = pl.BlockSpec((20 * ROWS_A_MIB, 3), lambda i: (i, 0))
    out = jax.ShapeDtypeStruct((40 * ROWS_A_MIB, 3), jnp.float32)
    with beyond_default(40):
        compile_for(pl.pallas_call(touch, out, grid=(2,), out_specs=block))


def through_scope(out_ref, meanwhile=lambda: None):
    def body(buffer_ref):
        touch(buffer_ref)
        meanwhile()
        out_ref[:8, :] += buffer_ref[:8, :]

    pl.run_scoped(body, pltpu.VMEM(mebibytes(20).shape, jnp.float32))


def test_scopes_in_a_row_share_their_memory():
    def kernel(out_ref):
        through_scope(out_ref)
        through_scope(out_ref)

    compile_for(pl.pallas_call(kernel, mebibytes(1)))
    with beyond_default(33):
        compile_for(pl.pallas_call(kernel, mebibytes(13)))


def test_nested_scopes_add_up():
    def kernel(out_ref):
        through_scope(out_ref, meanwhile=lambda: through_scope(out_ref))

    with beyond_default(41):
        compile_for(pl.pallas_call(kernel, mebibytes(1)))


huge = jax.jit(pl.pallas_call(touch, mebibytes(40)))


@jax.jit
def choose(index):
    return jax.lax.switch(index, [lambda: jnp.zeros(mebibytes(40).shape), huge])


def test_a_branch_that_is_never_taken_is_not_compiled(tpu_compiler):
    tpu_compiler("v6e-1").compile(lambda: jax.lax.cond(False, huge, lambda: choose(0)))


def test_a_branch_that_may_be_taken_is():
    for taken in (lambda: choose(1), lambda: jax.lax.cond(True, huge, lambda: choose(0))):
        with beyond_default(40):
            compile_for(taken)
    with beyond_default(40):
        compile_for(choose, 0)


def test_a_result_that_xla_holds_in_vmem_meets_only_the_capacity():
    compile_for(lambda: pl.pallas_call(touch, pltpu.VMEM(mebibytes(40).shape, jnp.float32))().sum())
    with refused("vmem"):
        compile_for(pl.pallas_call(touch, pltpu.VMEM(mebibytes(200).shape, jnp.float32)))


def test_a_pipeline_within_the_kernel_counts():
    def kernel(out_ref):
        block = pl.BlockSpec((20 * ROWS_A_MIB, 128), lambda i: (i, 0))
        pltpu.emit_pipeline(touch, grid=(4,), in_specs=[], out_specs=[block])(out_ref)

    in_hbm = pl.BlockSpec(memory_space=pl.ANY)
    with beyond_default(40):
        compile_for(pl.pallas_call(kernel, mebibytes(80), out_specs=in_hbm))


def test_a_kernel_over_a_mesh_of_cores_counts_beside_a_scalar_that_it_captures():
    def copy_rows(start):
        def kernel(out_ref, buffer_ref):
            touch(buffer_ref)
            pltpu.sync_copy(buffer_ref.at[pl.ds(start * 8, 8)], out_ref)

        scratch = [pltpu.VMEM(mebibytes(40).shape, jnp.float32)]
        make_mesh = getattr(pltpu, "TensorCoreMesh", None) or pltpu.create_tensorcore_mesh
        cores = make_mesh(axis_name="core", num_cores=1)
        return pl.kernel(kernel, out_type=TILE, mesh=cores, scratch_types=scratch)()

    with beyond_default(40):
        compile_for(copy_rows, 0)


def with_limit(size, limit=None, **options):
    params = pltpu.CompilerParams(vmem_limit_bytes=limit and limit * 2**20)
    compile_for(pl.pallas_call(touch, mebibytes(size), compiler_params=params), **options)


def test_a_kernels_own_limit_counts_up_to_the_capacity():
    with_limit(60, limit=100)
    with refused("limit 8.00M"):
        with_limit(9, limit=8)
    with refused("vmem"):
        with_limit(130, limit=200)


def test_a_programs_option_raises_the_limit():
    with_limit(40, compiler_options={"xla_tpu_scoped_vmem_limit_kib": 65536})


@pytest.mark.parametrize(("entries", "fits"), [(2**17, True), (2**18, False), (294_912, False)])
def test_prefetched_scalars_are_in_smem(entries, fits):
    def kernel(table_ref, out_ref):
        out_ref[...] = jnp.full(TILE.shape, table_ref[entries - 1])

    spec = pltpu.PrefetchScalarGridSpec(num_scalar_prefetch=1, grid=(1,))
    table = jax.ShapeDtypeStruct((entries,), jnp.float32)
    attempt = functools.partial(compile_for, pl.pallas_call(kernel, TILE, grid_spec=spec), table)
    if fits:
        attempt()
    else:
        with refused("memory space smem"):
            attempt()
