"""Each test's name begins with the outcome that a simulation must give it.

"Excused" stands for `compiled only` or `lowered only`, according to the level.
"""

import unittest

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from kernels import TILE, rejected, uninterpretable

OUT = jax.ShapeDtypeStruct(TILE.shape, TILE.dtype)


def test_excused_though_its_assertion_holds():
    assert uninterpretable(TILE).shape == TILE.shape


def test_excused_though_its_assertion_fails():
    assert uninterpretable(TILE).min() > 0


def test_excused_though_it_raises():
    print(1 / int(uninterpretable(TILE).min()))


@pytest.mark.xfail(strict=True)
def test_excused_though_it_is_expected_to_fail():
    uninterpretable(TILE)


def test_excused_though_python_loops_for_ever():
    while not uninterpretable(TILE).any():
        pass


def test_excused_though_a_program_loops_for_ever():
    wait = jax.jit(lambda n: jax.lax.while_loop(lambda n: n == 0, lambda n: n, n))
    wait(jnp.int32(1)), wait(jnp.int32(1))
    wait(uninterpretable(TILE).min()).block_until_ready()


def test_excused_since_the_cpu_would_take_too_long():
    x = jnp.ones((1024, 1024))
    assert jax.lax.scan(lambda x, _: (x @ x / 1024, None), x, length=100_000)[0].min() == 1


def test_excused_since_the_interpreter_would_take_too_long():
    def kernel(out_ref):
        out_ref[...] = jnp.ones_like(out_ref)

    assert pl.pallas_call(kernel, OUT, grid=(10**7,))().min() == 1


def test_excused_since_the_interpreter_has_no_random_bits():
    def kernel(out_ref):
        pltpu.prng_seed(1)
        out_ref[...] = pltpu.prng_random_bits(out_ref.shape).astype(jnp.float32)

    assert pl.pallas_call(kernel, OUT)().std() > 0


def test_excused_since_the_interpreter_has_no_padding_for_a_ragged_block():
    x = np.ones((8, 129), np.float32)

    def copy(x_ref, out_ref):
        out_ref[...] = x_ref[...]

    def kernel(x_ref, out_ref):
        block = pl.BlockSpec((8, 128), lambda column: (0, column))
        pltpu.emit_pipeline(copy, grid=(2,), in_specs=[block], out_specs=[block])(x_ref, out_ref)

    in_hbm, out = pl.BlockSpec(memory_space=pl.ANY), jax.ShapeDtypeStruct(x.shape, x.dtype)
    assert (pl.pallas_call(kernel, out, in_specs=[in_hbm], out_specs=in_hbm)(x) == x).all()


def test_excused_and_not_rejected_though_jax_cannot_print_the_kernel():
    def kernel(x_ref, y_ref, out_ref):
        nested = [pl.select_ref(0, ref.at[:8], ref.at[8:]) for ref in (x_ref, y_ref)]
        pltpu.sync_copy(pl.select_ref(pl.program_id(0), *nested).reshape(8, 128), out_ref)

    x, in_hbm = np.tile(TILE, (2, 1)), pl.BlockSpec(memory_space=pl.ANY)
    pl.pallas_call(kernel, OUT, grid=(1,), in_specs=[in_hbm] * 2)(x, x)


def test_excused_since_the_interpreter_poisons_integers_otherwise():
    def kernel(out_ref):
        out_ref[:4] = jnp.ones((4, 128), jnp.int32)

    jax.config.update("jax_pallas_poison_buffers", True)
    try:
        result = pl.pallas_call(kernel, jax.ShapeDtypeStruct((8, 128), jnp.int32))()
    finally:
        jax.config.update("jax_pallas_poison_buffers", False)
    assert result.min() == jnp.iinfo(jnp.int32).min


def test_excused_since_the_interpreter_would_lose_a_captured_scalar():
    @jax.jit
    def row(x, index):
        def kernel(x_ref, out_ref):
            pltpu.sync_copy(x_ref.at[index], out_ref)

        return pl.kernel(kernel, OUT, mesh=one_core())(x)

    assert row(np.stack([TILE, TILE]), 1).min() == 1


def one_core():
    if hasattr(pltpu, "create_tensorcore_mesh"):
        return pltpu.create_tensorcore_mesh("core", num_cores=1)
    return pltpu.TensorCoreMesh(axis_name="core", num_cores=1)


def test_failed_since_a_later_program_is_rejected():
    np.testing.assert_array_less(0, uninterpretable(TILE))
    rejected(TILE)


def test_passed_after_tests_with_stand_ins():
    assert jnp.sin(0.0) == 0
    with pytest.raises(AssertionError):
        np.testing.assert_array_less(1, 0)


@pytest.fixture(scope="module")
def bits():
    return uninterpretable(TILE)


@pytest.fixture(scope="module")
def smallest(bits):
    return bits.min()


@pytest.mark.parametrize("user", ["first", "second"])
def test_excused_as_a_user_of_a_fixture(smallest, user):
    assert smallest > 0


class TestOverride:
    @pytest.fixture
    def bits(self, bits):
        return bits + 0

    def test_excused_as_a_user_of_an_override(self, bits):
        assert bits.min() > 0


class TestUnrelatedFixtureOfTheSameName:
    @pytest.fixture
    def bits(self):
        return 1

    def test_failed_since_its_own_fixture_is_real(self, bits):
        assert bits == 2


@pytest.mark.parametrize("bits", [1])
def test_failed_since_a_parameter_replaces_the_fixture(bits):
    assert bits == 2


class TestOverrideByName:
    @pytest.fixture
    def bits(self, request):
        return request.getfixturevalue("bits")

    class TestInnermost:
        @pytest.fixture
        def bits(self, request):
            return request.getfixturevalue("bits")

        def test_excused_through_two_overrides(self, bits):
            assert bits.max() == 0


def test_failed_since_it_wraps_a_rejection_after_asking_for_stand_ins(request):
    request.getfixturevalue("bits")
    try:
        rejected(TILE)
    except Exception:
        raise ValueError from None


@pytest.fixture(scope="module")
def by_name(request):
    return request.getfixturevalue("bits")


@pytest.mark.parametrize("user", ["first", "second"])
def test_excused_after_an_override_and_by_name(by_name, user):
    assert by_name.max() == 0


def test_excused_in_a_fallback():
    try:
        result = rejected(TILE)
    except NotImplementedError:
        result = uninterpretable(TILE)
        np.testing.assert_array_less(0, result)
    assert result.min() > 0


def test_excused_since_a_stand_in_has_no_layouts():
    slow = jax.jit(lambda x: jax.lax.scan(lambda x, _: (x + 1, None), x, length=10**9)[0])
    assert slow.lower(TILE).compile().output_formats.layout


def test_excused_at_the_second_call_of_an_executable():
    def kernel(out_ref):
        out_ref[...] = jnp.ones_like(out_ref)

    steps = jax.jit(lambda n: pl.pallas_call(kernel, OUT, grid=(n,))()).lower(1).compile()
    assert steps(1).min() == steps(10**7).min() == 1


class Case(unittest.TestCase):
    def test_excused_though_a_subtest_fails(self):
        for bound in (0, -1):
            with self.subTest(bound):
                assert uninterpretable(TILE).min() > bound

    def test_failed_since_a_subtest_is_rejected(self):
        uninterpretable(TILE)
        with self.subTest():
            rejected(TILE)

    def test_failed_since_a_subtest_failed_on_real_values(self):
        with self.subTest():
            assert jnp.sin(0.0) == 1
        uninterpretable(TILE)


class ClassWithValues(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.bits = uninterpretable(TILE)

    def test_excused_as_a_user_of_the_class(self):
        assert self.bits.min() > 0

    def test_excused_as_another_user_of_the_class(self):
        assert self.bits.max() > 0


def with_dma(body, x, **options):
    scratch = [pltpu.VMEM(TILE.shape, TILE.dtype), pltpu.SemaphoreType.DMA]
    anywhere = [pl.BlockSpec(memory_space=pl.ANY)]
    return pl.pallas_call(body, OUT, in_specs=anywhere, scratch_shapes=scratch, **options)(x)


def test_failed_since_a_copy_is_out_of_bounds():
    def kernel(x_ref, out_ref, scratch, semaphore):
        row = pl.multiple_of(jax.lax.min(pl.program_id(0) + 16, 16), 8)
        pltpu.async_copy(x_ref.at[pl.ds(row, 8)], scratch, semaphore).wait()
        out_ref[...] = scratch[...]

    with_dma(kernel, np.tile(TILE, (2, 1)), grid=(1,))


def test_failed_since_a_read_races_with_a_copy():
    def kernel(x_ref, out_ref, scratch, semaphore):
        copy = pltpu.async_copy(x_ref, scratch, semaphore)
        out_ref[...] = scratch[...]
        copy.wait()

    with_dma(kernel, TILE)


def test_failed_since_memory_is_uninitialised():
    def kernel(x_ref, out_ref, scratch, semaphore):
        out_ref[...] = scratch[...] * 0

    assert (with_dma(kernel, TILE) == 0).all()


def test_passed_after_faults_in_kernels():
    def kernel(x_ref, out_ref, scratch, semaphore):
        pltpu.async_copy(x_ref, scratch, semaphore).wait()
        out_ref[...] = scratch[...]

    assert with_dma(kernel, TILE).min() == 1
