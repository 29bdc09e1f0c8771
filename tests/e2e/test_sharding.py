"""The two phases, with real pytest, xdist and JAX on simulated chips."""

import json
import signal
import time

import pytest

from support import sysfs
from support.scratch import is_alive, wait_for

NOTE_CHIP = """
import json, os, pathlib, pytest
CHIP = os.environ.get("TPU_VISIBLE_CHIPS")  # As the first conftest sees it.

@pytest.fixture(autouse=True)
def note(request):
    with open("seen.jsonl", "a") as file:
        worker = os.environ.get("PYTEST_XDIST_WORKER")
        print(json.dumps([request.node.name, worker, CHIP, os.getpid()]), file=file)
"""
MIXED = """
import pytest
def test_one(): pass
@pytest.mark.slow
def test_one_slow(): pass
@pytest.mark.multiaccelerator
def test_many(): pass
@pytest.mark.multiaccelerator
@pytest.mark.slow
def test_many_slow(): pass
"""


@pytest.fixture
def tpu(scratch, jax_python):
    scratch.write("conftest.py", NOTE_CHIP)

    def run(*args, tool="accelci", **env):
        # The compile check has tests of its own, and would make every worker here import JAX.
        return scratch.run(
            tool, "test.tpu", "--no-compile-check", "--python", jax_python, *args, **env
        )

    return run


def seen(scratch):
    path = scratch.root / "seen.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.mark.slow
def test_each_phase_sees_the_devices_of_its_share(scratch, tpu):
    scratch.write(
        "test_a.py",
        """
        import jax, pytest
        def test_one_chip(): assert jax.device_count() == 2
        @pytest.mark.multiaccelerator
        def test_all_chips(): assert jax.device_count() == 8
    """,
    )
    result = tpu("--simulate", "v3-8", "--", "--strict-markers", CI="true").expect(0, "jaxlib")
    assert result.stdout.count("SIMULATED TPU v3-8") == 2
    record = scratch.record("tpu")
    assert (record["version"], record["simulated"], record["counts"]) == (1, True, {"passed": 2})
    assert scratch.junit_names("tpu", "multi") == ["test_all_chips"]


@pytest.mark.parametrize("dist", ["load", "loadfile"])
def test_a_crashed_workers_replacement_inherits_its_chip(scratch, tpu, dist):
    """JAX's own TPU workflow gives it chip 4 of 0 to 3, and under loadfile repeats the crash."""
    body = """
        import glob, os, time, pytest
        @pytest.mark.parametrize("n", range(6))
        def test_{name}(n):
            if ("{name}", n) == ("a", 0):
                os.abort()
            while '"gw4"' not in open("seen.jsonl").read():
                time.sleep(0.05)
    """
    for name in "abcd":
        scratch.write(f"test_{name}.py", body.format(name=name))
    scratch.configure("test-timeout = 60")
    tpu("--simulate", "v4-8", "--workers", "4", "--", f"--dist={dist}").expect(1, "in test_a")
    chips = {worker: chip for _, worker, chip, _ in seen(scratch)}
    crashed = next(worker for test, worker, _, _ in seen(scratch) if test == "test_a[0]")
    assert chips.pop("gw4") == chips[crashed]
    assert sorted(chips.values()) == ["0", "1", "2", "3"]
    every = [f"test_{name}[{n}]" for name in "abcd" for n in range(6)]
    assert sorted(row[0] for row in seen(scratch)) == scratch.junit_names("tpu", "single") == every
    assert scratch.record("tpu")["counts"] == {"passed": 23, "failed": 1}


def test_preset_chips_are_divided_and_no_multi_device_test_is_fine(scratch, tpu):
    """JAX's own TPU workflow gives every worker all four chips, and then exits with 5."""
    scratch.write("test_a.py", "".join(f"def test_{n}(): pass\n" for n in range(8)))
    tpu("--workers", "4", TPU_VISIBLE_CHIPS="4,5,6,7").expect(0)
    assert {chip for _, _, chip, _ in seen(scratch)} == {"4", "5", "6", "7"}
    assert scratch.junit_names("tpu", "multi") == []


@pytest.mark.slow
def test_the_users_selection_applies_to_both_phases(scratch, tpu):
    scratch.write("test_a.py", MIXED)
    tpu("--", "-m", "not slow", tool="invoke").expect(0)
    assert list(scratch.outcomes("tpu")) == ["test_one", "test_many"]
    tpu("--", "-k", "(many and slow) or nothing", tool="invoke").expect(0)
    assert list(scratch.outcomes("tpu")) == ["test_many_slow"]
    tpu(ACCELCI_MULTI_DEVICE_MARKER="slow").expect(0)
    assert scratch.junit_names("tpu", "multi") == ["test_many_slow", "test_one_slow"]


@pytest.mark.parametrize(
    ("test", "args", "code", "message"),
    [
        ("", [], 1, "No tests ran"),
        ("def test_a(): pytest.exit('bye', 0)\ndef test_b(): pass", ["-n0"], 1, "without running"),
        ("def test_a(): pytest.skip()", ["-rs"], 1, "Every test was skipped"),
        ("import nowhere", [], 1, "No module named 'nowhere'"),
        ("import os; os.abort()", [], 1, "ended before its first test"),
        ("def test_a(): pass", ["--no-such-option"], 2, "pytest refused"),
        ("def test_a(): pass", ["no_such_file.py"], 2, "no_such_file.py"),
    ],
)
def test_nothing_tested_is_never_green(scratch, tpu, test, args, code, message):
    scratch.write("test_a.py", f"import pytest\n{test}")
    tpu("--workers", "1", "--", *args).expect(code, message)
    assert scratch.record("tpu")["exit_code"] == code


def test_a_hung_test_is_ended_with_its_stack_and_the_run_goes_on(scratch, tpu):
    scratch.write(
        "test_a.py",
        """
        import ctypes, pytest
        def stuck_holding_the_gil(): ctypes.PyDLL(None).sleep(600)
        @pytest.mark.multiaccelerator
        def test_hangs(): stuck_holding_the_gil()
        @pytest.mark.multiaccelerator
        def test_next(): pass
        def test_fails(): assert False
    """,
    )
    tpu(ACCELCI_TEST_TIMEOUT="2").expect(1, "test-timeout = 2 s", "in stuck_holding_the_gil")
    assert scratch.outcomes("tpu") == {
        "test_fails": "failed",
        "test_hangs": "failed",
        "test_next": "passed",
    }


def test_a_jax_that_does_not_import_is_exit_3(scratch, tpu):
    scratch.write("jaxlib/__init__.py", "raise ImportError('broken build')")
    scratch.write("test_a.py", "import jax")
    tpu("--workers", "1").expect(3, "JAX cannot be imported")


def test_pdb(scratch, tpu):
    scratch.write("test_a.py", "import os\ndef test_a(): assert False")
    keys = "p 'chip ' + os.environ['TPU_VISIBLE_CHIPS']\nc\n"
    tpu("--", "--pdb", stdin=keys).expect(1, "'chip 0'")


@pytest.mark.slow
def test_jax_off_the_tpu_is_exit_3_before_any_test(scratch, tpu):
    sysfs.add_tpu(scratch.root / "sysroot", "v4", 4)
    scratch.write("test_a.py", MIXED)
    tpu("--tpu", "v4-8", "--workers", "2", JAX_PLATFORMS="cpu").expect(
        3, "JAX runs on cpu, not on tpu"
    )
    assert seen(scratch) == []


@pytest.mark.slow
def test_cpu_tests_get_several_devices_in_phase_two(scratch, jax_python):
    scratch.configure("cpu-devices = 3")
    scratch.write(
        "test_a.py",
        """
        import jax, pytest
        @pytest.mark.multiaccelerator
        def test_all(): assert jax.device_count() == 3
    """,
    )
    scratch.accelci("test.cpu", "--python", jax_python, "--workers=1", CI="true").expect(
        0, "3 x cpu"
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("tool", ["invoke", pytest.param("nox", marks=pytest.mark.slow)])
def test_a_signal_leaves_no_worker(scratch, jax_python, tool, number):
    scratch.write("conftest.py", NOTE_CHIP)
    scratch.write(
        "test_a.py",
        """
        import signal, time
        def test_done(): pass
        def test_deaf():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            time.sleep(0.5)
            open("stuck", "w").close()
            time.sleep(600)
    """,
    )
    name = "cpu" if tool == "invoke" else "cpu_tests-pypi_latest"
    args = ["test.cpu", "--python", jax_python] if tool == "invoke" else ["-s", name, "--"]
    run = scratch.start(tool, *args, "--workers", "1")
    wait_for((scratch.root / "stuck").exists, 600)
    start = time.monotonic()
    run.send_signal(number)
    code = run.wait(60)
    wait_for(lambda: not is_alive(seen(scratch)[-1][3]), 5)
    record = scratch.record(name)
    if number == signal.SIGKILL:
        assert record["status"] == "running"
        return
    assert time.monotonic() - start < 7  # GitHub's grace period, not a speed goal.
    assert (code, record["exit_code"], record["status"]) == (
        128 + number,
        128 + number,
        "interrupted",
    )
    assert "test_done" in scratch.junit_names(name, "single")
    assert scratch.junit_names(name, "multi") == []
