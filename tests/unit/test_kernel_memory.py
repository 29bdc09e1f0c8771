"""The arithmetic of a kernel's memory, and the versions of the known refusals."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.hardware import catalog
from accelci.testrun import simulation
from accelci_pytest.simulation import kernel_memory, known_refusals
from accelci_pytest.simulation.contents import Allocation, Instruction, Kernel, MemorySpace
from support.scratch import REPO

KIB, MIB = 2**10, 2**20
BITS = {"f32": 32, "bf16": 16, "i8": 8, "f8E4M3FN": 8, "i4": 4}


def allocation(*shape, element="f32", space=MemorySpace.VMEM):
    return Allocation("scratch", space, element, shape)


def tpu(name):
    return simulation.target_of(catalog.parse(name, "test"))


@pytest.mark.parametrize(
    ("element", "shape", "size"),
    [
        ("f32", (128, 3), 64 * KIB),  # The size that a real chip reported.
        ("f32", (9, 129), 16 * KIB),
        ("f32", (10, 1, 128), 5 * KIB),
        ("f32", (3, 128), 2 * KIB),
        ("bf16", (1, 128), 512),
        ("i8", (8, 128), KIB),
        ("i4", (1, 1), 512),
        ("f32", (129,), KIB),
        ("f32", (), 512),
    ],
)
def test_a_buffer_is_padded_to_its_smallest_tile(element, shape, size):
    assert kernel_memory.size_of(allocation(*shape, element=element)) == size


@given(st.sampled_from(list(BITS)), st.lists(st.integers(1, 300), min_size=2, max_size=4))
def test_padding_adds_nothing_to_whole_tiles_and_never_takes_away(element, shape):
    def size(*sides):
        return kernel_memory.size_of(allocation(*sides, element=element))

    whole = (*shape[:-2], shape[-2] * 8, shape[-1] * 128)
    assert size(*whole) == math.prod(whole) * BITS[element] // 8
    assert math.prod(shape) * BITS[element] / 8 <= size(*shape) <= size(*whole)


def test_the_peak_has_the_outer_allocations_so_far_and_the_largest_inner_scope():
    small, large, late = allocation(8, 128), allocation(800, 128), allocation(16, 128)
    scalars = allocation(10**6, space=MemorySpace.SMEM)
    scope = [small, [small, [large]], [large, scalars], late]
    assert kernel_memory.at_the_peak(scope, MemorySpace.VMEM) == [small, small, large]
    assert kernel_memory.at_the_peak(scope, MemorySpace.SMEM) == [scalars]


@pytest.mark.parametrize(
    ("flags", "option", "size"),
    [
        ("", None, 16 * MIB),
        ("--a=1 --xla_tpu_scoped_vmem_limit_kib=65536 --b", None, 64 * MIB),
        ("--xla_tpu_scoped_vmem_limit_kib=1\n-xla_tpu_scoped_vmem_limit_kib 2048", None, 2 * MIB),
        ("--xla_tpu_scoped_vmem_limit_kib=-1", None, 16 * MIB),
        ("--not--xla_tpu_scoped_vmem_limit_kib=1", None, 16 * MIB),
        ("--xla_tpu_scoped_vmem_limit_kib=1", "4096", 4 * MIB),
    ],
)
def test_an_option_comes_before_the_last_flag_and_that_before_the_default(flags, option, size):
    options = {"xla_tpu_scoped_vmem_limit_kib": option} if option else {}
    assert kernel_memory.program_limit(tpu("v5e-8"), flags, options).size == size


@pytest.mark.parametrize(
    ("name", "default", "capacity"),
    [
        ("v4-8", 16, 16),
        ("v5e-8", 16, 128),
        ("v5p-8", 16, 64),
        ("v6e-8", 32, 128),
        ("v7x-8", 32, 64),
    ],
)
def test_each_generation_has_its_default_limit_and_its_capacity(name, default, capacity):
    def fits(rows, own_limit):
        kernel = Kernel("k", [allocation(rows, 128)], own_limit, "")
        limit = kernel_memory.program_limit(tpu(name), "", {})
        return all(need.fits for need in kernel_memory.needs_of(kernel, tpu(name), limit))

    for mebibytes, own_limit in ((default, None), (capacity, 2**40)):
        assert fits(mebibytes * 2048, own_limit)
        assert not fits(mebibytes * 2048 + 1, own_limit)


def test_the_figures_have_each_distinct_kernel_whatever_their_order():
    chip, kernels = tpu("v5e-8"), [Kernel("k", [allocation(n, 128)], None, "") for n in (8, 8, 16)]
    limit = kernel_memory.program_limit(chip, "", {})
    needs = [need for kernel in kernels for need in kernel_memory.needs_of(kernel, chip, limit)]
    assert kernel_memory.figures_of(needs) == (("k", 8192, 16 * MIB), ("k", 4096, 16 * MIB))


@pytest.mark.parametrize(
    ("version", "holds"),
    [("0.10.1", False), ("0.10.2", True), ("0.9.9", False), ("0.12.2.dev20261201", True),
     ("0.12.3.dev20261230", False), ("1.0.0", False)],
)  # fmt: skip
def test_a_row_holds_from_its_first_version_to_its_last(version, holds):
    row = known_refusals.TABLE[0]._replace(jax_versions=("0.10.2", "0.12.2"))
    assert row.holds_for(version) == holds


@pytest.mark.parametrize(
    ("target", "has_handler", "is_refused"),
    [
        ("rms_norm", False, True),
        ("lapack_sgetrf_ffi", False, True),
        ("rms_norm", True, False),
        ("SparseDenseMatmulOp", False, False),
        ("xla.sdy.FuncResultSharding", False, False),
        ("annotate_device_placement", False, False),
    ],
)
def test_only_a_call_that_cannot_be_libtpus_own_is_unknown(target, has_handler, is_refused):
    (row,) = (row for row in known_refusals.TABLE if row.name == "unknown_custom_call")
    program = known_refusals.Surroundings(1, lambda _: has_handler)
    assert row.applies(Instruction("stablehlo.custom_call", (), "", target), program) == is_refused


def test_the_manual_has_each_row_with_its_generations_and_versions():
    manual = (REPO / "docs/compile-check.md").read_text().splitlines()
    for row in known_refusals.TABLE:
        (line,) = (line for line in manual if line.startswith(f"| `{row.name}`"))
        assert set(row.generations) <= set(catalog.GENERATIONS)
        is_for_all = set(row.generations) == set(catalog.GENERATIONS)
        assert f"| {'All' if is_for_all else ', '.join(row.generations)} |" in line
        assert "| {} to {} |".format(*row.jax_versions) in line
