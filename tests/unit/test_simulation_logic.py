"""The parts of the simulation that decide something without JAX."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.hardware import catalog
from accelci.testrun import simulation
from accelci_pytest.simulation import lowering_level, padding, precision, subprocesses
from accelci_pytest.simulation.findings import Ledger, Notes, TpuFailure, as_reason, failure_behind
from accelci_pytest.simulation.level import Needs, NeedsLibtpu, Refused
from accelci_pytest.simulation.libtpu.answers import Accepted, AnswerStore, Listing
from accelci_pytest.simulation.libtpu.compiler_level import CompiledByLibtpu
from accelci_pytest.simulation.lowering_level import Buffer, LoweredByJax, LoweringLevel
from accelci_pytest.simulation.memory import Hbm

SMALL_SLICES = [
    catalog.TpuType(generation, topology)
    for generation in catalog.GENERATIONS.values()
    for topology in catalog.topologies(generation)
    if math.prod(topology) <= 128
]


def describe(name):
    return LoweringLevel().describe(simulation.target_of(catalog.parse(name, "")))


@pytest.mark.parametrize(
    ("name", "chip", "devices", "gibibytes"),
    [
        ("v2-8", ("TPU v2", 1), 8, 7.48),
        ("v3-8", ("TPU v3", 1), 8, 15.48),
        ("v4-8", ("TPU v4", 2), 4, 30.75),
        ("v5e-8", ("TPU v5 lite", 1), 8, 15.75),
        ("v5p-8", ("TPU v5", 2), 4, 95.73),
        ("v6e-1", ("TPU v6 lite", 1), 1, 31.24),
        ("v7x-8", ("TPU7x", 1), 8, 94.74),
    ],
)
def test_the_catalog_gives_each_chip_its_identity(name, chip, devices, gibibytes):
    described = describe(name)
    assert (described.chip, len(described.devices)) == (chip, devices)
    assert described.devices[0]["device_memory_bytes_limit"] / 2**30 == pytest.approx(gibibytes)
    assert described.matrix_unit_takes_vectors == (name == "v7x-8")


def test_cores_are_numbered_first_and_then_x():
    described = describe("v3-8")
    places = [(*device["coords"], device["core_on_chip"]) for device in described.devices]
    assert places[:5] == [(0, 0, 0, 0), (0, 0, 0, 1), (1, 0, 0, 0), (1, 0, 0, 1), (0, 1, 0, 0)]
    assert described.names[3] == (
        "TpuDevice(id=3, process_index=0, coords=(1,0,0), core_on_chip=1)",
        "TPU_3(process=0,(1,0,0,1))",
    )


@given(st.sampled_from(SMALL_SLICES))
def test_every_device_of_a_slice_has_its_own_place_within_it(tpu):
    devices = describe(tpu.name).devices
    assert len({(*d["coords"], d["core_on_chip"]) for d in devices}) == len(devices) == tpu.devices
    assert [side + 1 for side in devices[-1]["coords"]] == [*tpu.topology, 1][:3]


def test_needs_leave_out_the_host_and_count_a_donation_once():
    arguments = [Buffer(100, is_donated=True), Buffer(10), Buffer(7, False, is_donated=True)]
    needs = lowering_level.needs_of(arguments, [Buffer(120), Buffer(5, is_in_hbm=False)])
    assert (needs, needs.new_bytes) == (Needs(arguments=110, outputs=120, aliased=100), 20)


BUFFERS = st.lists(st.builds(Buffer, st.integers(0, 2**40), st.booleans(), st.booleans()))


@given(BUFFERS, BUFFERS)
def test_needs_lie_between_the_larger_side_and_both_together(arguments, results):
    needs = lowering_level.needs_of(arguments, results)
    sides = [sum(b.size for b in side if b.is_in_hbm) for side in (arguments, results)]
    assert max(sides) <= needs.arguments + needs.new_bytes <= sum(sides)


def test_the_lowering_level_makes_up_no_figure():
    accepted = LoweredByJax(Needs(1, 1, 0), devices=1, warnings=())
    assert accepted.estimate() is None
    with pytest.raises(NeedsLibtpu, match=r"as_text\(\)"):
        accepted.analysis(None, "as_text")


def test_the_compiler_level_passes_on_the_answer_that_it_is_given():
    sizes = {"argument": 100, "output": 60, "alias": 50, "temp": 7, "generated_code": 3}
    memory = {f"{part}_size_in_bytes": size for part, size in sizes.items()}
    work = {"flops": 9.0, "bytes accessed": -1.0, "optimal_seconds": -1.75}
    answer = Accepted(memory, ["0a"], ["ff"], ["device"], work, [["all-reduce", 2, 64]])
    accepted = CompiledByLibtpu(
        answer, lambda module: Listing(f"text of {module}", {"flops": 9}), ()
    )
    assert accepted.needs == Needs(arguments=100, outputs=60, aliased=50, temporaries=7, code=3)
    assert accepted.placement(None) == ([b"\n"], [b"\xff"], ["device"])
    assert accepted.estimate().figures[:6] == (117, 0, 9, 0, 250_000_000, (("all-reduce", 2, 64),))
    assert accepted.analysis("f", "as_text") == "text of f"
    assert accepted.analysis("f", "cost_analysis") == {"flops": 9}
    assert accepted.analysis("f", "memory_analysis").temp_size_in_bytes == 7


def test_an_answer_is_stored_and_a_refusal_is_not(tmp_path):
    store, listing = AnswerStore([tmp_path]), Listing("text", 1)
    assert store.get("a", Listing, lambda: listing) == (listing, False)
    assert store.get("a", Listing, pytest.fail) == (listing, True)
    assert store.get("b", Listing, lambda: Refused("line 3")) == (Refused("line 3"), False)
    assert store.get("b", Listing, lambda: listing) == (listing, False)


def test_hbm_counts_a_shared_buffer_once_and_each_device_apart():
    first, second = SimpleNamespace(id=0), SimpleNamespace(id=1)
    hbm = Hbm(lambda: [(first, 0xA, 600), (first, 0xA, 600), (second, 0xB, 100)], limit=1000)
    assert hbm.shortage([first, second], 400) is None
    assert hbm.shortage([first, second], 401).startswith("RESOURCE_EXHAUSTED")
    assert hbm.shortage([second], 900) is None
    assert hbm.shortage([second], 900, arguments=101)
    statistics = hbm.statistics(first)
    assert (statistics["bytes_in_use"], statistics["peak_bytes_in_use"]) == (600, 1000)


@pytest.mark.parametrize(
    ("left", "right", "takes_vectors", "is_rounded"),
    [
        ((8, 4), (4, 8), False, True),
        ((8, 4), (4, 1), False, False),
        ((8, 4), (4, 1), True, True),
        ((1, 4), (4, 1), True, False),
        ((8, 1), (1, 8), True, False),
    ],
)
def test_which_products_the_matrix_unit_gets(left, right, takes_vectors, is_rounded):
    uses = precision.dot_uses_matrix_unit(left, right, ((1,), (0,)), ((), ()), takes_vectors)
    assert uses == is_rounded


def test_a_failure_is_found_behind_a_cause_and_only_on_request_behind_a_context():
    failure, rejection = TpuFailure("no", ()), ValueError()
    failure.attach_to(rejection)
    caused, unrelated = KeyError(), KeyError()
    caused.__cause__ = unrelated.__context__ = rejection
    assert failure_behind(caused) is failure_behind(unrelated, or_during=True) is failure
    assert failure_behind(unrelated) is None


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("Read<Var(id=139953062345280):int16[]> has no input", "Read<Var:int16[]> has no input"),
        ("Cannot take <function body at 0x7f3a1c2b4d60>", "Cannot take <function body>"),
        ("\nNo room on CpuDevice(id=3)\nMore", "No room on CpuDevice(id=3)"),
    ],
)
def test_a_reason_is_one_line_that_is_the_same_in_every_process(message, reason):
    assert as_reason(message) == reason


def test_a_fixtures_first_stand_in_reason_reaches_its_user():
    ledger, of_fixture = Ledger(), Notes()
    with ledger.nested(of_fixture):
        ledger.use_stand_ins("first")
        ledger.use_stand_ins("second")
    assert of_fixture.stand_in_reason == ledger.notes.stand_in_reason == "first"


@pytest.mark.parametrize(
    ("memory", "index", "shape", "is_padding"),
    [
        ("hbm", "slice(0, 128, 1), slice(128, 256, 1)", (128, 129), True),
        ("hbm", "np.int32(1), slice(8, 16, 1), slice(0, 128, 1)", (2, 9, 128), True),
        ("hbm", "slice(128, 256, 1),", (200,), True),
        ("hbm", "slice(0, 128, 1), slice(128, 384, 1)", (128, 129), False),
        ("hbm", "slice(16, 24, 1), slice(0, 128, 1)", (16, 128), False),
        ("hbm", "slice(12, 16, 1), slice(0, 128, 1)", (9, 128), False),
        ("hbm", "2, slice(0, 8, 1), slice(0, 128, 1)", (2, 8, 128), False),
        ("hbm", "slice(-8, 0, 1), slice(0, 128, 1)", (9, 128), False),
        ("smem", "slice(0, 8, 1),", (4,), False),
    ],
)
def test_only_the_rest_of_a_tile_in_hbm_is_padding(memory, index, shape, is_padding):
    finding = f"Out-of-bounds read of (0 0 {memory} 101): reading [({index})] but buffer has shape"
    assert padding.stays_in_padding(f"{finding} {shape}.") == is_padding


@pytest.mark.parametrize(
    ("options", "ignores_path"),
    [("-I a", True), ("-u -X dev -Werror -sE a", True), ("a -I", False), ("-m pytest -E", False)],
)
def test_a_python_that_ignores_our_path_is_noticed(options, ignores_path):
    argv, env = ["python3", *options.split()], {"PYTHONPATH": "ours"}
    assert subprocesses._is_python_without_reporter(argv, env, "ours") == ignores_path
