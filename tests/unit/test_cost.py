"""Comparing cost figures, and reading the compiler's text."""

import dataclasses
import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci import config
from accelci.accelerators.interface import Hardware
from accelci.cost import comparison, profiles
from accelci.jobs import cost
from accelci.records import storage
from accelci.records.model import Record, RunStatus, SimulationResult
from accelci.testrun import costs
from accelci_pytest.protocol import (
    Backlog,
    Figures,
    Function,
    KernelFigures,
    LevelName,
    ProgramMeasured,
    ProgramsUsed,
)
from accelci_pytest.simulation.libtpu import collectives
from accelci_pytest.simulation.libtpu.answers import Accepted
from accelci_pytest.simulation.libtpu.compiler_level import CompiledByLibtpu

MIB = 2**20
LOWERING = {"simulation": SimulationResult(level=LevelName.LOWERING)}


def figures(hbm, shapes="s", **more):
    return Figures(hbm, 16 * 2**30, 0, 0, 0, (), shapes)._replace(**more)


def function(name, line):
    """Make a `Function`. A name such as `jnp.add` stands for an eager operation."""
    return Function(name, "m.py", line, name.partition("jnp.")[2])


def record_of(tests, line=1, **facts):
    """Make a record. `tests` lists each test's programs: function name, figures, compilations."""
    events = []
    for test, programs in tests.items():
        keys = {repr((name, each)): count for name, each, count in programs}
        events += [ProgramMeasured(repr(p[:2]), function(p[0], line), p[1]) for p in programs]
        events.append(ProgramsUsed(test, True, keys))
    usual = {"status": RunStatus.PASSED, "simulated": True, "packages": {"jaxlib": "1"}}
    hardware = Hardware("tpu", "v5e-8", True, 8, 8)
    return Record(
        "tpu", "tpu", hardware=hardware, cost=costs.gather(events, Path(), {}), **usual | facts
    )


def compare(base, head):
    (old,), (new,) = (profiles.of_records([record]) for record in (base, head))
    return comparison.compare(old, new, config.Cost())


PROGRAMS = st.lists(
    st.tuples(
        st.sampled_from(["f", "g", "add in f", "add in g", "mul in f"]),
        st.builds(figures, st.integers(1, 4), st.sampled_from("ab")),
        st.integers(1, 3),
    ),
    unique_by=lambda program: program[:2],
)
SUITES = st.dictionaries(st.sampled_from(["t1", "t2", "t3"]), PROGRAMS)


@given(SUITES, st.sampled_from([{}, {"f": "h"}, {"f": "g", "g": "f"}]), st.booleans())
def test_renaming_and_moving_change_nothing(tests, names, renames_tests):
    renamed = {
        test + "x" * renames_tests: [
            (name[:-1] + names.get(name[-1], name[-1]), *rest) for name, *rest in programs
        ]
        for test, programs in reversed(tests.items())
    }
    found = compare(record_of(tests), record_of(renamed, line=9))
    assert (found.changes, found.new, found.removed) == ([], [], [])


@given(SUITES, st.sampled_from(["step", "renamed"]))
def test_a_rise_is_found_among_any_other_programs(tests, name):
    def with_step(name, hbm):
        return record_of(tests | {"t1": [*tests.get("t1", ()), (name, figures(hbm, "own"), 1)]})

    (change,) = compare(with_step("step", MIB), with_step(name, 3 * MIB)).changes
    assert (change.function.name, change.percent, change.users) == (name, 200, ["t1"])


@pytest.mark.parametrize(("rise", "is_listed"), [(4096, False), (4 * MIB, True)])
def test_an_eager_operation_changes_only_above_the_floors(rise, is_listed):
    base, head = (record_of({"t": [("jnp.add", figures(MIB + n), 1)]}) for n in (0, rise))
    assert len(compare(base, head).changes) == is_listed


def test_tiny_eager_operations_are_summed_for_each_test():
    def suite(count):
        tiny = [
            ("jnp.add", figures(99, str(n), flops=5, bytes_moved=2**18), 1) for n in range(count)
        ]
        others = [(name, figures(size), 1) for name, size in (("jnp.exp", MIB), ("jnp.scan", 8))]
        return record_of({"t": [*tiny, *others, ("f", figures(8), 1)], "u": tiny[:1]})

    record = suite(3)
    assert [each.name for each in record.cost.functions] == ["f", "jnp.exp", "jnp.scan"]
    assert record.cost.tiny == {"t": (3, 15, 3 * 2**18, 0), "u": (1, 5, 2**18, 0)}
    assert compare(record, suite(4)).changes == []
    found = compare(record, suite(9))
    assert [(c.metric.name, c.percent, c.users) for c in found.changes] == [
        ("bytes moved", 200, ["t"])
    ]
    assert found.new == []


def test_figures_from_the_backlog_and_from_the_cache_are_one_program():
    whole, step = figures(MIB, temporaries=7), function("step", 1)
    events = [
        ProgramMeasured("early", step, figures(0, unknown=("hbm",)), backlog_key="k"),
        ProgramMeasured("late", step, whole),
        *(ProgramsUsed("model (fixture)", False, {key: 1}) for key in ("early", "late")),
    ]
    result = costs.gather(events, Path(), {"k": whole._replace(hbm_limit=0, shapes="")})
    assert (result.figures, result.repeats) == ([whole], {})


def test_the_backlog_hands_each_program_out_once(tmp_path):
    backlog, whole = Backlog(str(tmp_path)), figures(8, collectives=(("all-reduce", 1, 2),))
    backlog.create()
    for key in "abc":
        backlog.add(key, key.encode())
    one, other = backlog.take_each(), backlog.take_each()
    taken = [next(one), *other, *one]
    assert sorted(taken) == [(key, key.encode()) for key in "abc"]
    assert [backlog.has(key) for key in "ad"] == [True, False]
    backlog.finish("a", whole)
    assert backlog.finished() == {"a": whole}


@pytest.fixture
def run_cost(scratch):
    def run(base, head, *args):
        for name, records in (("base", base), ("head", head)):
            for number, record in enumerate(records):
                storage.write(record, scratch.root / name / str(number))
        return scratch.accelci("cost", "base", "head", *args)

    return run


def test_the_limit_the_floor_and_the_order(scratch, run_cost):
    def suite(big, small, tiny, **more):
        programs = [("big", big, 1), ("small <b>|", small, 1), ("tiny", tiny, 1)]
        return [
            record_of({"t": [(n, figures(size, n), count) for n, size, count in programs], **more})
        ]

    base = suite(1000 * MIB, 10 * MIB, 8, old=[("gone", figures(77, "x"), 1)])
    head = suite(1040 * MIB, 20 * MIB, 800, new=[("fresh", figures(9000 * MIB, "y"), 1)])
    text = run_cost(base, head).expect(0, "estimates", "0.977 GiB  1.02 GiB  +4%").stdout
    order = ["big at m.py:1", "small <b>", "tiny", "New programs", "fresh", "Removed", "gone"]
    assert sorted(order, key=text.index) == order
    result = run_cost(base, head, "--max-increase", "5%", "--markdown")
    result.expect(1, "1 of the estimates rose", r"| small &lt;b&gt;\| |", "█" * 20 + " +100%")
    scratch.configure("cost.max-increase = 100")
    run_cost(base, head).expect(0)
    scratch.configure("cost.max-increase = 3")
    run_cost(base, head).expect(1, "2 of the estimates rose")
    run_cost(head, base).expect(0)


def test_without_libtpu_each_figure_names_its_source_and_donation_is_no_cost(run_cost):
    def step(hbm, donated, temporaries):
        found = figures(hbm * MIB, donated=donated * MIB, temporaries=temporaries * MIB)
        return [record_of({"t": [("step", found, 1)]}, **LOWERING)]

    # The total falls, and yet the part that a TPU is sure to need has risen.
    base, head = step(49, 33, 404), step(82, 0, 300)
    text = run_cost(base, head, "--max-increase=5").expect(1, "1 of the estimates rose").stdout
    rows = [line.split() for line in text.splitlines()]
    assert ["HBM", "program", "49", "MiB", "82", "MiB", "+67%", "too", "much"] in rows
    assert ["temporaries", "CPU", "compiler", "404", "MiB", "300", "MiB", "-26%"] in rows
    assert "TPU compiler" not in text
    # With a new donation, the CPU's temporaries may rise by as much as it saves.
    run_cost(step(82, 0, 9), step(49, 33, 42), "--max-increase=5").expect(0, "donated", "+367%")
    run_cost(step(82, 0, 9), step(49, 33, 44), "--max-increase=5").expect(1, "temporaries rose")


def test_temporaries_of_the_cpu_bring_no_program_near_the_limit(scratch):
    programs = [("wide", figures(MIB, temporaries=2**40), 1), ("full", figures(15 * 2**30), 1)]
    programs += [(f"busy{n}", figures(8, flops=n + 1), 1) for n in range(10)]
    storage.write(record_of({"t": programs}, **LOWERING), scratch.root)
    (job,) = json.loads(scratch.accelci("cost", "run.json", "--json").stdout)["jobs"]
    assert [program["function"] for program in job["near_hbm_limit"]] == ["full"]
    text = scratch.accelci("cost", "run.json").expect(0).stdout
    assert "wide" in text.partition("Other programs with high memory use")[2]


def test_runs_of_different_levels_are_not_compared(run_cost, tmp_path):
    compiled = record_of({"t": [("f", figures(MIB), 1)]})
    lowered = record_of({"t": [("f", figures(9 * MIB), 1)]}, **LOWERING)
    result = run_cost([compiled], [lowered])
    result.expect(2, "base ran at the compiler level and the head at the lowering", "--no-libtpu")
    assert result.stdout == ""
    run_cost([compiled, lowered], [lowered]).expect(0, "No change")

    cost.add_to_base([compiled], tmp_path / "kept")
    text, alarms = cost.against_base([lowered], tmp_path / "kept", config.Cost(max_increase=5))
    assert ("is not compared: the base ran at the compiler level" in text, alarms) == (True, [])


def lowered(**more):
    return [record_of({"t": [("f", figures(MIB, **more), 1)]}, **LOWERING)]


def test_an_unknown_figure_is_no_change_and_keeps_no_limit(run_cost, tmp_path):
    known, lacking = lowered(temporaries=9 * MIB), lowered(unknown=("temporaries",))
    for base, head, side in (
        (known, lacking, "head"),
        (lacking, lacking, "head"),
        (lacking, known, "base"),
    ):
        result = run_cost(base, head, "--max-increase=5")
        result.expect(3, "Compared only in part", f"The {side} lacks some figures of f")
        assert "Changed" not in result.stdout
    cost.add_to_base(lacking, tmp_path)  # No pull request could mend the default branch's record.
    assert cost.against_base(known, tmp_path, config.Cost(max_increase=5))[1] == []


def test_a_loop_whose_length_gets_lost_is_no_saving(run_cost):
    whole, once = lowered(flops=50 * 10**9), lowered(flops=10**9, remarks=("counts once",))
    run_cost(whole, once, "--max-increase=5").expect(3, "The head lacks", "counts once")
    run_cost(once, whole, "--max-increase=5").expect(3, "in the base, counts once")
    run_cost(lowered(flops=1), once, "--max-increase=5").expect(1, "FLOPs rose")


def test_many_small_collectives_in_place_of_one_are_a_rise():
    base, head = (lowered(collectives=(("all-reduce", n, 4 * MIB),))[0] for n in (1, 256))
    (change,) = compare(base, head).changes
    assert change.metric.name == "all-reduce count"
    assert change.is_alarm(config.Cost(max_increase=5))
    assert not change.is_alarm(config.Cost(max_increase=5, floor_collectives=256))


def test_an_eager_operation_that_leaves_or_joins_the_sum_changes_it_the_right_way():
    small, large = (
        record_of({"t": [("jnp.tanh", figures(size, bytes_moved=size), 1)]})
        for size in (MIB - 1, 64 * MIB)
    )
    assert [(c.base, c.head) for c in compare(small, large).changes] == [(MIB - 1, 64 * MIB)]
    assert [(c.base, c.head) for c in compare(large, small).changes] == [(64 * MIB, MIB - 1)]


def test_splitting_a_line_of_lambdas_changes_nothing():
    def on_lines(*lines):
        events = [
            ProgramMeasured(str(n), function("<lambda>", line), figures(n))
            for n, line in enumerate(lines)
        ]
        events.append(ProgramsUsed("t", True, {event.key: 1 for event in events}))
        return dataclasses.replace(record_of({}), cost=costs.gather(events, Path(), {}))

    found = compare(on_lines(1, 2, 3), on_lines(1, 1, 1))
    assert (found.changes, found.new, found.removed, found.unchanged) == ([], [], [], 3)


def test_figures_that_were_stored_without_the_later_fields_open(scratch):
    storage.write(record_of({"t": [("f", figures(MIB), 1)]}), scratch.root / "head")
    data = json.loads((scratch.root / "head/run.json").read_text())
    data["cost"]["figures"] = [each[:7] for each in data["cost"]["figures"]]
    del data["cost"]["tiny"]
    scratch.write("base/run.json", json.dumps(data))
    scratch.accelci("cost", "base", "head", "--max-increase=0").expect(0, "No change in 1 program.")


def test_another_toolchain_is_named_and_shards_are_merged(run_cost):
    shards = [record_of({f"t{n}": [("f", figures(n * MIB), 1)]}, shard=f"{n}/2") for n in (1, 2)]
    whole = {"t1": [("f", figures(MIB), 1)], "t2": [("f", figures(9 * MIB), 1)]}
    nightly = dataclasses.replace(record_of(whole, packages={"jaxlib": "2"}), name="nightly")
    result = run_cost(shards, [nightly]).expect(0, "jaxlib (1 to 2)", "likely cause", "used by t2")
    assert "t1" not in result.stdout


@pytest.mark.parametrize(
    ("facts", "code", "message"),
    [
        ({"status": RunStatus.FAILED}, 3, "The head has not passed"),
        ({"shard": "1/2"}, 3, "only 1 of its 2 shards"),
        ({"shard": "1/x"}, 3, "only 1 of its x shards"),
        ({"cost": costs.gather([], Path(), {})}, 3, "no program in common"),
        ({"cost": None, "simulated": False}, 2, "only a simulated run"),
        ({"cost": None}, 2, "older accelci"),
    ],
)
def test_a_limit_is_never_kept_without_evidence(run_cost, facts, code, message):
    base = record_of({"t": [("f", figures(MIB), 1)]})
    run_cost([base], [dataclasses.replace(base, **facts)], "--max-increase=5").expect(code, message)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Give one record"),
        (["a", "b", "c"], "Give one record"),
        (["a", "--max-increase=5"], "give a base and a head"),
        (["a", "b", "--max-increase=lots"], "such as 5"),
        (["a", "b", "--max-increase=-1"], "0 or more"),
        (["a", "--simulate=v4-8"], "is for --since"),
        (["--since=main"], "needs a git checkout"),
    ],
)
def test_bad_usage(scratch, args, message):
    scratch.accelci("cost", *args).expect(2, message)


def test_a_pull_request_against_the_default_branch(tmp_path):
    limits = config.Cost(max_increase=5)
    old, new = (record_of({"t": [("f", figures(size * MIB), 1)]}) for size in (2, 4))
    text, alarms = cost.against_base([new], tmp_path / "base", limits)
    assert ("has no record of such a job" in text, alarms) == (True, [])
    cost.add_to_base([old], tmp_path / "base")
    cost.add_to_base([dataclasses.replace(new, status=RunStatus.FAILED)], tmp_path / "base")
    cost.add_to_base([dataclasses.replace(new, suite="long")], tmp_path / "base")
    text, alarms = cost.against_base([new], tmp_path / "base", limits)
    assert "HBM rose from 2 MiB to 4 MiB" in alarms[1]
    newer_jax = dataclasses.replace(new, packages={"jaxlib": "2"})
    text, alarms = cost.against_base([newer_jax], tmp_path / "base", limits)
    assert ("is not applied" in text, alarms) == (True, [])


def test_a_job_without_figures_or_without_a_head_does_not_keep_a_limit(run_cost, tmp_path):
    one, other = (record_of({"t": [("f", figures(MIB), 1)]}, suite=name) for name in "ab")
    blank = dataclasses.replace(other, cost=None)
    run_cost([one, other], [one], "--max-increase=5").expect(3, "no job like tpu (suite b)")
    run_cost([one, other], [one, blank], "--max-increase=5").expect(3, "b) has no cost figures")
    limits, base = config.Cost(max_increase=5), tmp_path / "kept"
    cost.add_to_base([one], base)
    assert "has no cost figures" in cost.against_base([blank], base, limits)[1][0]
    unlike = record_of({"t": [("g", figures(9 * MIB, "other"), 1)]}, suite="a")
    unlike.cost.uses.clear()
    assert "no program in common" in cost.against_base([unlike], base, limits)[1][0]


def test_an_old_base_does_not_hide_a_newer_one(tmp_path):
    def run(size, python, **facts):
        return record_of({"t": [("f", figures(size * MIB), 1)]}, python=python, job="j", **facts)

    cost.add_to_base([run(9, "3.12.0", attempt=2, packages={"jaxlib": "0"})], tmp_path)
    cost.add_to_base([run(2, "3.13.0")], tmp_path)
    _, alarms = cost.against_base([run(9, "3.13.0")], tmp_path, config.Cost(max_increase=5))
    assert "from 2 MiB to 9 MiB" in alarms[1]


def test_the_record_of_30_000_tests_stays_small(tmp_path):
    pick = random.Random(0)
    pool = [(f"f{n % 3000}", figures(n * 4096, f"{n:06}", flops=n**2), 1) for n in range(20_000)]
    tests = {
        f"tests/test_{n // 300}.py::test_case[{n}]": pick.sample(pool, 5) for n in range(30_000)
    }
    storage.write(record_of(tests), tmp_path)
    assert (tmp_path / "run.json").stat().st_size < 30_000 * 130
    assert len(json.loads((tmp_path / "run.json").read_text())["cost"]["uses"]) == 30_000


def test_collectives_count_once_and_by_their_results():
    text = """
%fused.1 (p: bf16[8]) -> bf16[32] {
  ROOT %all-gather.1 = bf16[32]{0:T(8,128)(2,1)} all-gather(%p), frontend_attributes={chain_id="0"}
}
%fused.2 (p: bf16[8]) -> bf16[32] {
  ROOT %all-gather.2 = bf16[32]{0} all-gather(%p), frontend_attributes={chain_id="0"}
}
%all-reduce-scatter.1 (input: f32[16]) -> f32[4] {
  %all-reduce.9 = f32[16]{0} all-reduce(%input), to_apply=%add
}
ENTRY %main (p: f32[4]) -> f32[4] {
  %a = (f32[], f8e4m3fn[2,3], /*index=2*/pred[4]) all-reduce(%x, %y, %z), to_apply=%add
  %s = (s32[2], s32[2], u32[]) collective-permute-start(%p), channel_id=1
  %d = s32[2] collective-permute-done(%s)
  %b = f32[9] add(%all-reduce.9, %p), metadata={op_name="f/ all-gather(x)"}
}"""
    assert collectives.in_program(text) == [
        ("all-gather", 1, 64),
        ("all-reduce", 1, 14),
        ("collective-permute", 1, 8),
        ("reduce-scatter", 1, 16),
    ]


def test_operations_without_an_estimate_do_not_make_a_figure_negative():
    parts = ("argument", "output", "temp", "alias", "generated_code")
    memory = {f"{part}_size_in_bytes": 4 for part in parts}
    work = {"flops": -2, "bytes accessed": 64, "optimal_seconds": -1.75}
    accepted = CompiledByLibtpu(Accepted(memory, [], [], [], work, []), pytest.fail, ())
    assert accepted.estimate().figures[:5] == (8, 0, 0, 64, 250_000_000)


def test_a_kernel_that_grows_raises_an_alarm_and_one_that_the_base_lacks_does_not():
    def with_kernels(**sizes):
        kernels = tuple(KernelFigures(name, size * MIB, 16 * MIB) for name, size in sizes.items())
        return record_of({"t": [("step", figures(MIB, kernels=kernels), 1)]})

    def alarms(base, head):
        changes = compare(with_kernels(**base), with_kernels(**head)).changes
        return {c.metric.name: c.is_alarm(config.Cost(max_increase=5)) for c in changes}

    assert alarms({"a": 2}, {"b": 8, "a": 4}) == {"VMEM of a": True, "VMEM of b": False}
    assert alarms({"gmm_128": 2}, {"gmm_512": 8}) == {"VMEM of gmm_512": True}
    assert alarms({"a": 2}, {"renamed": 2}) == alarms({}, {"a": 2}) == {}
