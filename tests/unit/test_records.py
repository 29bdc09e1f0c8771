import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci import config
from accelci.accelerators.interface import Hardware
from accelci.errors import UsageError
from accelci.jobs import bisect
from accelci.records import model, replay, storage
from accelci.records.packing import PackedRecord
from accelci.workflow import report
from accelci_pytest.protocol import Outcome
from accelci_pytest.suite import shards


def run(flavor, tpu, **outcomes):
    return model.Record(
        f"tpu_tests-{flavor}",
        "tpu",
        flavor,
        hardware=Hardware("tpu", tpu, False, 4, 4),
        packages={"jaxlib": "0.9.dev20260101" if "nightly" in flavor else "0.9"},
        phases=[
            model.PhaseResult(
                "single", tests=[model.TestResult(n, Outcome(o)) for n, o in outcomes.items()]
            )
        ],
    )


def test_a_record_reads_back_whole(tmp_path):
    written = run("nightly", "v4-8", a="failed")
    written.compile_check = model.CompileCheckResult(rejected_reasons={"No_Rule": 1})
    storage.write(written, tmp_path / "deep")
    assert storage.read_all(tmp_path) == [written]


def test_a_record_may_have_later_keys_and_large_numbers(tmp_path):
    written = run("nightly", "v4-8", a="failed")
    written.seconds = written.phases[0].tests[0].start = 3e12
    storage.write(written, tmp_path)
    data = json.loads((tmp_path / "run.json").read_text())
    data["energy"] = data["hardware"]["hosts"] = data["phases"][0]["tests"][0]["programs"] = [{}]
    (tmp_path / "run.json").write_text(json.dumps(data))
    assert storage.read_all(tmp_path) == [written]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a run record"),
        (json.dumps({"version": 99}), "Upgrade accelci"),
        (
            json.dumps({"version": 1, "name": "x", "accelerator": "tpu", "phases": 3}),
            r"Expected `array`, got `int` - at `\$.phases`",
        ),
        (
            json.dumps({"version": 1, "name": "x", "accelerator": "tpu", "status": "new"}),
            "Invalid enum value .* upgrade",
        ),
        (
            json.dumps({"version": 1, "name": "x", "accelerator": "tpu", "env": {"A": "\0"}}),
            r"at `\$.env",
        ),
    ],
)
def test_a_bad_record(tmp_path, content, message):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        storage.read_all(tmp_path)


def test_the_report_tells_everywhere_from_only_on_nightly():
    def outcomes(flavor, tpu):
        failing = {
            "all": True,
            "new": "nightly" in flavor,
            "old": "oldest" in flavor,
            "chip": tpu == "v4-8",
        }
        return {name: "failed" if fails else "passed" for name, fails in failing.items()}

    flavors = ("pypi_latest", "nightly", "nightly+oldest")
    page = report.page(
        [run(f, tpu, **outcomes(f, tpu)) for f in flavors for tpu in ("v4-8", "v5e-8")]
    )
    assert "| all | fails everywhere |" in page
    for test, where in (("new", "nightly"), ("old", "nightly+oldest"), ("chip", "v4-8")):
        assert f"| {test} | fails only on {where} |" in page


@pytest.mark.parametrize(
    "unsafe",
    [
        ["-p", "x"],
        ["-px"],
        ["-c", "x.ini"],
        ["--basetemp=."],
        ["@args"],
        ["-k", "@args"],
        ["../x.py"],
        ["/x.py"],
    ],
)
def test_arguments_that_a_record_may_not_bring(unsafe):
    safe = ["tests/a.py::t[1/2]", "-k", "a and b", "--maxfail=2", "-xq"]
    assert replay.arguments([*safe, *unsafe], trusted=False) == (safe, unsafe)


@given(st.data(), st.integers(2, 200), st.booleans())
def test_a_search_brackets_the_change_in_few_runs(data, size, first):
    change = data.draw(st.integers(1, size - 1))
    broken = data.draw(st.sets(st.integers(1, size - 1), max_size=5)) - {size - 1}
    tried = []

    def passes(point):
        tried.append(point)
        return None if point in broken else (point < change) == first

    before, *skipped, after = bisect.search(range(size), first, passes)
    assert before < change <= after
    assert set(skipped) <= broken
    assert len(set(tried)) == len(tried) <= math.ceil(math.log2(size)) + len(broken) + 1


@given(st.dictionaries(st.text(), st.floats(0, 1000), min_size=1), st.integers(1, 9))
def test_shards_are_complete_balanced_and_the_same_everywhere(seconds, count):
    shard_of = shards.split(seconds, count)
    assert shard_of.keys() == seconds.keys()
    assert shard_of == shards.split(dict(reversed(seconds.items())), count)
    loads = [sum(seconds[unit] for unit in seconds if shard_of[unit] == n) for n in range(count)]
    assert max(loads) - min(loads) <= max(seconds.values()) + 0.01


@pytest.mark.parametrize(("kernels", "is_enough"), [((1, 2), True), ((2, 0), False)])
def test_min_kernels_is_judged_over_all_shards(kernels, is_enough):
    records = [run("nightly", "v5e-8", test="passed") for _ in kernels]
    for number, (record, count) in enumerate(zip(records, kernels, strict=True), 1):
        record.shard = f"{number}/2"
        record.compile_check = model.CompileCheckResult(kernels=count, min_kernels=3)
    assert ("min-kernels is 3" not in "".join(report.shard_problems(records))) == is_enough


def test_the_report_lists_the_tests_that_ran_in_no_job():
    jobs = [run("a", "v4-8", never="skipped", once=once) for once in ("skipped", "passed")]
    section = report.page(jobs).partition("## Tests that ran in no job")[2]
    assert "| never |" in section
    assert "once" not in section


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.sampled_from(Outcome)), max_size=3))
def test_packed_records_give_the_same_report(jobs):
    records = [run(f"flavor{number}", "v4-8", **tests) for number, tests in enumerate(jobs)]
    packed = list(map(PackedRecord.of, records))
    assert report.page(packed) == report.page(records)
    assert not any(phase.tests for record in packed for phase in record.phases)


def test_options_that_only_show_tests_are_replayed():
    args = ["--color", "yes", "--no-header", "--capture=no"]
    assert replay.arguments(args, trusted=False) == (args, [])


@pytest.mark.parametrize(("recorded", "expected"), [({}, False), ({"tpu-identity": "true"}, True)])
def test_a_record_from_before_the_tpu_identity_is_repeated_without_it(recorded, expected):
    record = model.Record("r", "tpu", simulated=True, settings=recorded)
    assert replay.with_recorded_settings(config.Settings(), record).tpu_identity == expected
