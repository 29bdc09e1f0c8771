"""A simulated slice with a process for each host, joined by a real `jax.distributed`."""

import json
import shutil

import pytest

from support.pythons import at_both_levels
from support.scratch import REPO

PLANTED = REPO / "tests/planted/hosts"
FAILURES = {
    "test_bad_fetch": "Hosts 0 and 1: RuntimeError: Fetching value for `jax.Array` that spans",
    "test_bad_assertion_before_a_collective": "Host 1: assert 1 == 0\nHost 0: Failed: A program",
    "test_bad_programs_differ": "_reduce_min on host 0; _reduce_max on host 1",
    "test_bad_constants_differ": "A constant, a shape or an order of devices may depend",
    "test_bad_program_on_one_host_even_if_caught": "ran without host 1: _reduce_sum on host 0",
    "test_bad_program_on_one_host_after_stand_in_values": "Host 1: A program of several hosts ran",
    "test_bad_id[0]": "Host 1 did not collect this test",
    "test_bad_id[1]": "Host 0 did not collect this test",
    "test_bad_fixture": "Host 1: OSError: no such disk",
    "test_bad_subtest": "Host 1: assert 1 == 0",
}
OTHERS = {
    "test_each_host_has_its_own_chips": "passed",
    "test_only_a_hosts_own_shards_are_addressable": "passed",
    "test_each_host_is_the_same_worker_with_a_hash_seed_of_its_own": "passed",
    "test_copy_to_another_host": "passed",
    "test_work_on_one_hosts_own_devices": "passed",
    "test_skipped_on_one_host": "skipped",
    "test_expected_failure": "xfailed",
    "test_kernel_over_all_hosts": "lowered only",
}


def on_hosts(scratch, python, *args, **env):
    options = ("--python", python, "--workers", "1", "--simulate", "v5p-16")
    return scratch.accelci("test.tpu", *options, *args, **env)


def messages(scratch):
    tests = scratch.record("tpu")["phases"][1]["tests"]
    return {t["id"].rpartition("::")[2]: t["message"] for t in tests if t["outcome"] == "failed"}


@at_both_levels("0.10.2", "newest", quick=1)
def test_each_test_is_reported_once_and_a_failure_names_its_hosts(scratch, venv):
    shutil.copytree(PLANTED, scratch.root, dirs_exist_ok=True)
    scratch.write(
        "test_unmarked.py",
        """
        import jax, pytest
        def test_asks_for_hosts():
            if jax.process_count() == 1:
                pytest.skip("needs several hosts")
        """,
    )
    result = on_hosts(scratch, venv.python, "--multi-host", "--", "--ignore=test_stuck.py")
    result.expect(1, "level, 2 hosts)", "only the first host writes (on host 1 alone)")
    expected = OTHERS | dict.fromkeys(FAILURES, "failed") | {"test_asks_for_hosts": "passed"}
    expected["test_kernel_over_all_hosts"] = f"{venv.accepted} only"
    assert scratch.outcomes("tpu") == expected
    for name, message in messages(scratch).items():
        assert FAILURES[name] in message, name
    assert scratch.junit_names("tpu", "multi") == sorted(expected)
    assert "Host 1: OSError" in scratch.artifact("tpu", "junit-multi.xml").read_text()
    assert "only this host printed it" in scratch.artifact("tpu", "pytest.log").read_text()
    record = scratch.record("tpu")
    assert (record["simulation"]["hosts"], record["phases"][1]["backend"]["devices"]) == (2, 4)
    assert not record["phases"][1]["problems"]


@pytest.mark.slow
def test_hosts_that_die_or_are_stuck_cost_one_test_each(scratch, jax_python):
    shutil.copytree(PLANTED, scratch.root, dirs_exist_ok=True)
    scratch.configure("multi-host = true\ntest-timeout = 16")
    proxy = {"http_proxy": "http://127.0.0.1:9", "no_proxy": ""}
    on_hosts(scratch, jax_python, "--", "test_stuck.py", **proxy).expect(1, "3 failed, 1 passed")
    failures = messages(scratch)
    assert failures["test_bad_crash"].startswith("Host 1 crashed: Segmentation fault")
    assert "in test_bad_crash" in failures["test_bad_crash"]
    stuck = failures["test_bad_wait_for_a_host_that_has_failed"]
    assert stuck.startswith("Host 1: assert 1 == 0\n4 s later, the test had not ended on host 0.")
    assert "Host 0: waiting at the barrier 'saved'" in stuck
    assert "deleted" in failures["test_bad_argument_on_one_host"].partition("\n")[0]
    assert scratch.junit_names("tpu", "multi") == sorted([*failures, "test_later_test"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "problem"),
    [
        ("", "Host 1 exited with 1"),
        ("def pytest_sessionfinish(): ", "Host 1 failed as its session"),
    ],
    ids=["import", "end"],
)
def test_a_conftest_that_fails_on_one_host_fails_the_run(scratch, jax_python, where, problem):
    fault = "assert os.environ.get('JAX_PROCESS_ID') != '1'"
    scratch.write("conftest.py", f"import os, jax\n{where}{fault}")
    scratch.write("test_a.py", "import pytest\n@pytest.mark.multiaccelerator\ndef test_a(): pass")
    on_hosts(scratch, jax_python, "--multi-host", "--", "-n0").expect(1)
    assert problem in json.dumps(scratch.record("tpu")["phases"][1]["problems"])


@pytest.mark.parametrize(
    ("args", "env", "code", "words"),
    [
        (["v5p-16"], {}, 0, "A v5p-16 has 2 hosts, but this run is a single process."),
        (["v5e-16", "--multi-host"], {}, 0, "each of 4 hosts: JAX_NUM_CPU_DEVICES=4"),
        (["v5e-8", "--multi-host"], {}, 0, "changes nothing. A v5e-16 has several."),
        (["v5e-32", "--multi-host"], {}, 3, "this machine has 5.0 GiB. Simulate a v5e-16"),
        (["v5e-16", "--multi-host"], {"TPU_VISIBLE_CHIPS": "0"}, 2, "needs all 16 chips"),
    ],
)
def test_a_run_says_how_many_processes_it_has(scratch, args, env, code, words):
    scratch.write("sysroot/proc/self/cgroup", "0::/\n")
    scratch.write("sysroot/sys/fs/cgroup/memory.max", str(5 * 2**30))
    scratch.accelci("test.tpu", "--dry-run", "--simulate", *args, **env).expect(code, words)


def test_the_flag_is_for_a_simulation_and_the_setting_does_no_harm_elsewhere(scratch):
    scratch.accelci("test.cpu", "--dry-run", "--multi-host").expect(2, "is for a simulated TPU")
    scratch.accelci("test.cpu", "--dry-run", ACCELCI_MULTI_HOST="true").expect(0)
