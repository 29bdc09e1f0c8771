"""How the hosts of a simulated slice meet, and when they count as stuck."""

import sys
import tempfile
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci_pytest import jax_job
from accelci_pytest.hosts import merging, same_tests
from accelci_pytest.hosts.journals import Journals, StepEnd, Wait
from accelci_pytest.hosts.lockstep import Lockstep
from accelci_pytest.hosts.stalls import Stalls


def in_lockstep(folder, work, count):
    """Run `work` for each host at once, and return the results."""
    journals = [Journals(str(folder), count, host) for host in range(count)]
    try:
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(work, map(Lockstep, journals), timeout=60))
    finally:
        for each in journals:
            each.close()


@settings(max_examples=40, deadline=None)
@given(st.lists(st.lists(st.sampled_from("fg"), max_size=3), min_size=2, max_size=4))
def test_hosts_run_just_the_programs_that_all_agree_on_and_then_go_on_together(programs):
    everyone = list(range(len(programs)))

    def work(lockstep):
        ran = []
        try:
            for name in programs[lockstep.host]:
                lockstep.before_program(everyone, name, "", None)
                ran.append(name)
        except pytest.fail.Exception:
            pass
        ends = lockstep.end_step("a test", {"diverged": bool(lockstep.divergence)})
        lockstep.before_program(everyone, "the next test's", "", None)
        return ran, any(end["diverged"] for end in ends)

    agreed = []
    for names in zip(*programs, strict=False):
        if len(set(names)) > 1:
            break
        agreed.append(names[0])
    with tempfile.TemporaryDirectory() as folder:
        results = in_lockstep(folder, work, len(programs))
    assert results == [(agreed, any(each != agreed for each in programs))] * len(programs)


def test_a_program_of_some_hosts_leaves_the_others_free_and_one_that_is_left_out_is_so_for_all(
    tmp_path,
):
    def work(lockstep):
        if lockstep.host:
            lockstep.before_program([1, 2], "of two", "", None)
        return lockstep.before_program([0, 1, 2], "of all", "", "too slow" * (lockstep.host == 2))

    assert in_lockstep(tmp_path, work, 3) == ["too slow"] * 3


BARRIER, FAILED = Wait("at the barrier 'b'"), StepEnd("t", {"failure": "assert 0"})


@pytest.mark.parametrize(
    ("entries", "seconds", "reason"),
    [
        ([None, None], 500, None),
        ([StepEnd("t", {}), None], 500, None),
        ([BARRIER, None], 500, None),
        ([FAILED, None], 14, None),
        ([FAILED, None], 16, "15 s later, the test had not ended on host 1."),
        ([BARRIER._replace(failure="assert 0"), None], 16, "had not ended on hosts 0 and 1."),
        ([StepEnd("t", {}), BARRIER], 14, None),
        ([StepEnd("t", {}), BARRIER], 16, "Deadlock: no host can end the wait of host 1."),
        ([BARRIER._replace(has_threads=True), BARRIER], 500, None),
        ([BARRIER, None], 899, "Ended at its deadline (test-timeout = 900 s) on host 1."),
    ],
)
def test_hosts_are_stuck_only_if_one_has_failed_or_none_can_go_on(
    tmp_path, entries, seconds, reason
):
    journals = [Journals(str(tmp_path), 2, host) for host in range(2)]
    for each, entry in zip(journals, entries, strict=True):
        if entry:
            each.add(entry)
    journals[0].catch_up()
    stalls = Stalls(journals[0], test_timeout=900)
    assert stalls.reason(1, test_start=1) is None
    found = stalls.reason(1 + seconds, test_start=1)
    assert found.endswith(reason) if reason else found is None


def report(outcome, text=None, **more):
    text = ("a.py", 1, text) if outcome == "skipped" else text
    return pytest.TestReport("a.py::t", ("a.py", 1, "t"), {}, outcome, text, "call", **more)


STAND_IN = report("skipped", "lowered only", accelci_stand_in_outcome="lowered only")


@pytest.mark.parametrize(
    ("others", "outcome", "text"),
    [
        ([(report("failed", "a"), False)] * 2, "failed", "Hosts 1 and 2: a"),
        ([(report("failed", "waited"), True), (report("failed", "a"), False)], "failed",
         "Host 2: a\nHost 1: waited"),
        ([(report("failed", "waited"), True), (report("skipped", "s"), False)], "failed",
         "Host 1: waited"),
        ([(report("failed", "waited"), True), (STAND_IN, False, True)], "skipped",
         STAND_IN.longrepr),
        ([(report("failed", "waited"), True), (STAND_IN, False)], "failed", "Host 1: waited"),
        ([(report("failed", "a"), False), (STAND_IN, False)], "failed", "Host 1: a"),
        ([(report("failed", "a" * 200 + end), False) for end in "bc"], "failed",
         f"Hosts 1 and 2: {'a' * 200}b"),
        ([(None, False), (None, False)], "passed", None),
    ],
)  # fmt: skip
def test_the_gravest_report_stands_and_the_cause_comes_first(others, outcome, text):
    own = report("passed")
    reports = [
        merging.HostReport(host, *each) for host, each in enumerate([(None, False), *others])
    ]
    merging.merge_into(own, 0, reports)
    assert (own.outcome, own.longrepr) == (outcome, text)


def test_a_module_that_fails_on_a_later_host_alone_is_a_failure_with_or_without_tests():
    first = {"tests": ["a.py::t", "b.py::t"], "errors": {"c.py": "OSError"}, "skips": {}}
    errors = {"a.py": "ImportError", "c.py": "OSError", "d.py": "KeyError"}
    second = {"tests": ["b.py::t"], "errors": errors, "skips": {}}
    assert same_tests.differences([first, second]) == {
        "a.py::t": "Host 1 did not collect this test. Collecting a.py ended with: ImportError",
        "d.py": "Host 1: KeyError",
    }


def test_a_folders_error_does_not_explain_a_file_whose_name_starts_alike():
    first = {"tests": ["ab.py::t"], "errors": {}, "skips": {}}
    found = same_tests.differences([first, {"tests": [], "errors": {"a": "OSError"}, "skips": {}}])
    assert (found["a"], "OSError" in found["ab.py::t"]) == ("Host 1: OSError", False)


def test_a_coordinator_of_none_names_no_job(monkeypatch):
    calls = []

    def initialize(coordinator_address=None, **options):
        calls.append(coordinator_address)

    distributed = types.SimpleNamespace(initialize=initialize)
    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(distributed=distributed))
    jax_job.stay_alone()
    distributed.initialize(None)
    distributed.initialize(coordinator_address=None)
    distributed.initialize("own:1")
    assert calls == ["own:1"]

    distributed.initialize = initialize
    for name in ("COORDINATOR_ADDRESS", "COORDINATOR_BIND_ADDRESS", "NUM_PROCESSES", "PROCESS_ID"):
        monkeypatch.setenv(f"JAX_{name}", "1")
    jax_job.JaxJob(joins_on_import=False, shutdown_seconds=1).prepare()
    distributed.initialize(coordinator_address=None)
    assert calls == ["own:1", "1"]
