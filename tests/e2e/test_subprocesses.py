"""A test's subprocess can have the chip, and a simulation says when it ran outside."""

import json
import signal

import pytest

from support import toy_chip
from support.pythons import at_both_levels
from support.scratch import is_alive, wait_for

SERVER = """
import sys, time, jax
print(jax.devices()[0].platform, jax.device_count(), flush=True)
time.sleep(float(sys.argv[1]))
"""
STARTS_A_SERVER = """
import os, subprocess, sys, pytest
def serve(seconds=0, **options):
    argv = [sys.executable, "server.py", str(seconds)]
    child = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **options)
    answer = child.stdout.readline().strip()
    if not seconds:
        child.wait()
    return answer
"""
USES_JAX = "import jax\nDEVICES = jax.devices()\ndef test_uses_jax(): pass"
FLAKY = """
import os
def test_flaky():
    is_first = not os.path.exists("tried")
    open("tried", "w").close()
    assert not is_first
"""
# Each test notes where it ran, and which test modules its process has imported.
NOTES = """
import json, os, sys, pytest
@pytest.fixture(autouse=True)
def note(request, worker_id):
    modules = sorted(name for name in sys.modules if name.startswith("test_"))
    place = [os.getpid(), worker_id, os.environ.get("TPU_VISIBLE_CHIPS"), modules]
    with open("notes.jsonl", "a") as file:
        print(json.dumps([request.node.name, place]), file=file)
"""


def notes(scratch):
    return dict(map(json.loads, (scratch.root / "notes.jsonl").read_text().splitlines()))


@pytest.fixture
def tpu(scratch, jax_python):
    scratch.write("server.py", SERVER)
    return lambda *args, **env: scratch.accelci("test.tpu", "--python", jax_python, *args, **env)


@pytest.fixture
def cpu(scratch):
    scratch.configure("fresh-process-files = ['**/test_fresh*.py']")
    scratch.write("conftest.py", NOTES)
    return lambda *args, **env: scratch.accelci("test.cpu", "--workers=2", *args, **env)


@pytest.mark.slow
def test_a_worker_leaves_the_chip_shut_until_a_test_opens_it(scratch, tpu):
    toy_chip.add_to(scratch, 1)
    first = "import jax\ndef test_first(): assert serve() == 'tpu 1'\n"
    scratch.write("test_a.py", STARTS_A_SERVER + first)
    tpu().expect(0, "passed on TPU v5e-1")
    assert toy_chip.openers(scratch) == [("0", "backend_probe"), ("0", "server")]
    assert scratch.record("tpu")["phases"][0]["backend"]["platform"] == "tpu"

    later = "def test_opens(): jax.devices()\ndef test_late(): assert serve() == 'tpu 1'"
    later += "\ndef test_other(): assert not serve(env=os.environ | {'JAX_PLATFORMS': 'cpu'})"
    scratch.write("test_a.py", STARTS_A_SERVER + "import jax\n" + later)
    tpu().expect(1, "own process had the chip", "fresh-process-files")
    tests = scratch.record("tpu")["phases"][0]["tests"]
    assert [(test["outcome"], bool(test["advice"])) for test in tests] == [
        ("passed", False),
        ("failed", True),
        ("failed", False),
    ]


@pytest.mark.slow
def test_a_backend_that_a_conftest_or_a_test_makes_wrong_is_exit_3(scratch, tpu):
    toy_chip.add_to(scratch, 1)
    to_the_cpu = "jax.config.update('jax_platforms', 'cpu')"
    scratch.write("conftest.py", f"import jax\n{to_the_cpu}")
    tests = "".join(f"def test_{n}(): {to_the_cpu}; jax.devices()\n" for n in range(9))
    scratch.write("test_a.py", f"import jax\n{tests}")
    tpu().expect(3, "JAX runs on cpu, not on tpu")
    assert scratch.outcomes("tpu") == {}
    # The variable is set after `import jax`, too late to take effect.
    scratch.write("conftest.py", "import jax, os\nos.environ['JAX_PLATFORMS'] = 'cpu'")
    for args in ([], ["--", "-n0"]):
        tpu(*args).expect(3, "JAX runs on cpu, not on tpu")
        assert list(scratch.outcomes("tpu")) == ["test_0"]


@pytest.mark.slow
def test_a_later_file_cannot_send_its_server_to_the_cpu(scratch, tpu):
    toy_chip.add_to(scratch, 1)
    scratch.configure("fresh-process-files = ['test_*.py']")
    scratch.write("test_a.py", "def test_a(): pass")
    to_the_cpu = "os.environ['JAX_PLATFORMS'] = 'cpu'\n"
    scratch.write("test_b.py", f"{STARTS_A_SERVER}{to_the_cpu}def test_b(): serve()")
    tpu().expect(3, "not on tpu, in worker gw0 of test_b.py")


@pytest.mark.slow
def test_each_named_file_gets_a_free_chip_or_all_of_them(scratch, tpu):
    toy_chip.add_to(scratch, 4)
    scratch.configure("fresh-process-files = ['servers']")
    scratch.write("conftest.py", NOTES)
    scratch.write("test_shared.py", USES_JAX)
    for name in "abc":  # Each leaves its server running.
        test = f"def test_{name}(): assert serve(600, start_new_session=True) == 'tpu 1'"
        scratch.write(f"servers/test_{name}.py", STARTS_A_SERVER + test)
    marked = "@pytest.mark.multiaccelerator\ndef test_all(): assert serve() == 'tpu 4'"
    scratch.write("servers/test_d.py", STARTS_A_SERVER + marked)
    tpu("--workers", "2").expect(0, "5 passed")
    places = notes(scratch)
    assert places.pop("test_uses_jax")[3] == ["test_shared"]
    assert places.pop("test_all")[2:] == [None, ["test_d"]]
    assert [modules for name, (*_, modules) in places.items() if modules != [name]] == []
    assert {(worker, chip) for _, worker, chip, _ in places.values()} == {
        ("gw0", "0"),
        ("gw1", "1"),
    }
    probed = [chip for chip, program in toy_chip.openers(scratch) if program == "backend_probe"]
    assert len(probed) == 2 + 4
    assert scratch.junit_names("tpu", "single") == ["test_a", "test_b", "test_c", "test_uses_jax"]
    assert scratch.junit_names("tpu", "multi") == ["test_all"]


@pytest.mark.slow
def test_a_crashed_tests_server_gives_the_chip_back(scratch, tpu):
    toy_chip.add_to(scratch, 1)
    tests = "def test_a(): serve(600); os.abort()\ndef test_b(): assert serve() == 'tpu 1'"
    scratch.write("test_a.py", STARTS_A_SERVER + tests)
    tpu().expect(1)
    assert scratch.outcomes("tpu") == {"test_a": "failed", "test_b": "passed"}


@at_both_levels("0.10.2")
def test_a_simulation_says_which_subprocesses_ran_outside_it(scratch, venv):
    tests = """
def test_server(): assert serve() == "tpu 1"
def test_by_a_shell(): subprocess.run("true && python server.py 0", shell=True, check=True)
def test_with_a_path_of_its_own(): serve(env={**os.environ, "PYTHONPATH": "."})
def test_without_jax(): subprocess.run([sys.executable, "-c", "pass"]), subprocess.run(["true"])
"""
    scratch.write("test_a.py", STARTS_A_SERVER + tests)
    scratch.write("server.py", SERVER)
    summary = scratch.root / "summary.md"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    result = scratch.accelci("test.tpu", "--python", venv.python, "--simulate", "v5e-1", **env)
    result.expect(1, "A subprocess of test_a.py::test_by_a_shell, ", "in fresh-process-files")
    record = scratch.record("tpu")
    assert [name.partition("::test_")[2] for name in record["simulation"]["subprocess_users"]] == [
        "by_a_shell",
        "server",
        "with_a_path_of_its_own",
    ]
    assert "outside the simulation" in record["phases"][0]["tests"][0]["advice"]
    report = scratch.accelci("report", "test-artifacts").expect(0).stdout
    for text in (summary.read_text(), report):
        assert "ran outside the simulation" in text


def write_fresh_files(scratch, body="pass"):
    for name in "abc":
        tests = f"def test_{name}1(): {body}\ndef test_{name}2(): pass"
        scratch.write(f"tests/test_fresh_{name}.py", f"import os, time\n{tests}")


def test_the_users_selection_applies_to_named_files(scratch, cpu):
    write_fresh_files(scratch)
    scratch.write("tests/test_shared.py", "def test_s1(): pass\ndef test_s2(): pass")
    chosen = ["tests/test_fresh_a.py::test_a2", "tests/test_fresh_b.py", "tests/test_shared.py"]
    cpu("--", *chosen, "tests/test_fresh_c.py::test_c1", "-k", "not b1 and not s2").expect(0)
    assert sorted(scratch.outcomes("cpu")) == ["test_a2", "test_b2", "test_c1", "test_s1"]
    assert len({pid for pid, *_ in notes(scratch).values()}) == 4
    assert scratch.record("cpu")["counts"] == {"passed": 4}


@pytest.mark.slow
def test_shards_divide_the_named_files(scratch, cpu):
    write_fresh_files(scratch)
    ran = []
    for shard in (1, 2):
        cpu("--workers=1", "--shard", f"{shard}/2", ACCELCI_ARTIFACTS=f"got/{shard}").expect(0)
        record = json.loads((scratch.root / f"got/{shard}/cpu/run.json").read_text())
        ran.append([test["id"][-2:] for test in record["phases"][0]["tests"]])
    assert ran == [["a1", "a2", "c1", "c2"], ["b1", "b2"]]
    scratch.accelci("report", "got").expect(0)
    for shard in (1, 2):
        nothing = ("--shard", f"{shard}/2", "--", "-k", "typo", "-n0")
        cpu(*nothing, ACCELCI_ARTIFACTS=f"none/{shard}").expect(0)  # One shard cannot tell.
    scratch.session("ci_report", "none").expect(1, "no test ran in any shard")


@pytest.mark.slow
def test_retries_and_repro_keep_a_named_file_apart(scratch, cpu):
    scratch.write("test_shared.py", "def test_shared(): assert False")
    scratch.write("test_fresh_a.py", "def test_broken(): assert False\ndef test_fine(): pass")
    scratch.write("test_fresh_b.py", FLAKY)
    cpu(ACCELCI_RETRIES="1").expect(1, "2 failed, 1 flaky, 1 passed")
    (scratch.root / "notes.jsonl").unlink()
    scratch.accelci("repro", "test-artifacts/cpu").expect(1, "2 failed")
    assert {name: place[3] for name, place in notes(scratch).items()} == {
        "test_shared": ["test_shared"],
        "test_broken": ["test_fresh_a"],
    }


@pytest.mark.parametrize(
    ("body", "args", "counts"),
    [
        ("assert False", ["--workers=1", "--", "-x"], {"failed": 1, "not run": 3}),
        pytest.param("os.abort()", [], {"failed": 3, "passed": 3}, marks=pytest.mark.slow),
    ],
)
def test_named_files_that_fail_or_never_start_are_counted(scratch, cpu, body, args, counts):
    write_fresh_files(scratch, body)
    cpu(*args).expect(1)
    assert scratch.record("cpu")["counts"] == counts
    last_failed = json.loads((scratch.root / ".pytest_cache/v/cache/lastfailed").read_text())
    assert len(last_failed) == counts["failed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [("import nowhere", "No module named"), ("import os; os.abort()", "of test_fresh_a.py ended")],
)
def test_a_named_file_that_does_not_import(scratch, cpu, text, message):
    scratch.write("test_fresh_a.py", text)
    scratch.write("test_fresh_b.py", "def test_b(): pass")
    cpu().expect(1, message)
    assert scratch.outcomes("cpu") == {"test_b": "passed"}


@pytest.mark.slow
def test_a_signal_ends_every_named_files_process(scratch, cpu):
    write_fresh_files(scratch, "time.sleep(600)")
    run = scratch.start("accelci", "test.cpu", "--workers=3")
    wait_for(lambda: (scratch.root / "notes.jsonl").exists() and len(notes(scratch)) == 3)
    run.send_signal(signal.SIGTERM)
    assert run.wait(60) == 143
    assert not any(is_alive(pid) for pid, *_ in notes(scratch).values())
    assert scratch.record("cpu")["status"] == "interrupted"


def test_a_glob_that_matches_nothing_is_refused(scratch, cpu):
    cpu().expect(2, "fresh-process-files (from accelci.toml): nothing matches")
