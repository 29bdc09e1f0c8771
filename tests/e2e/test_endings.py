"""Every process's ending counts, every process has a deadline, and no collected test vanishes."""

from xml.etree import ElementTree

import pytest

from support import real

FLAKY = "import os\ndef test_flaky(): assert os.path.exists('tried') or not open('tried', 'w')\n"
# The hook runs only in the first pytest, so that the retry passes.
CONFTEST = """
import atexit, os, queue, sys, threading, time, pytest
is_first, is_worker = not os.path.exists("tried"), "PYTEST_XDIST_WORKER" in os.environ
if is_first and is_worker == {in_worker}:
    {hook}
"""
FINISH = "def pytest_sessionfinish(session): "
# For each ending: whether it is in a worker, the hook that causes it, and accelci's message.
ENDINGS = {
    "a worker's status": (True, FINISH + "session.exitstatus = 1", "failed the session"),
    "a worker's abort": (True, "atexit.register(os.abort)", "crashed as it exited"),
    "a worker's clean-up": (True, "def pytest_unconfigure(): 1 / 0", "ZeroDivisionError"),
    "a worker's stop": (
        True,
        "def pytest_runtest_teardown(item): item.session.shouldstop = 'enough'",
        "stopped the session",
    ),
    "the controller's clean-up": (False, "def pytest_unconfigure(): 1 / 0", "other than a failed"),
    "the controller's exit": (False, "atexit.register(os._exit, 1)", "other than a failed"),
    "the controller's hang": (False, FINISH + "time.sleep(600)", "in pytest_sessionfinish"),
    "a worker's thread": (
        True,
        "threading.Thread(target=queue.Queue().get, daemon=False).start()",
        "hung as it exited",
    ),
}


def with_plugin(scratch, name):
    scratch.env["PYTHONPATH"] = folder = str(scratch.root.parent / "plugin")
    real.uv("pip", "install", "--no-deps", "--target", folder, real.wheel(name, "3.10"))


@pytest.fixture
def cpu(scratch):
    return lambda *args, **env: scratch.accelci("test.cpu", "--workers=1", *args, **env)


@pytest.mark.slow
@pytest.mark.parametrize(("in_worker", "hook", "message"), ENDINGS.values(), ids=ENDINGS)
def test_a_flaky_test_excuses_no_ending(scratch, cpu, in_worker, hook, message):
    scratch.write("test_a.py", FLAKY)
    scratch.write("conftest.py", CONFTEST.format(in_worker=in_worker, hook=hook))
    cpu(ACCELCI_RETRIES="1", ACCELCI_TEST_TIMEOUT="5").expect(1, "1 flaky", message)


@pytest.mark.slow
def test_a_worker_that_is_done_may_wait_for_the_others(scratch):
    scratch.write("test_a.py", "def test_quick(): pass")
    scratch.write(
        "test_b.py",
        "import time, pytest\n@pytest.mark.parametrize('i', range(7))\n"
        "def test_slow(i): time.sleep(1)",
    )
    args = ("test.cpu", "--workers=2", "--", "--dist=loadfile")
    scratch.accelci(*args, ACCELCI_TEST_TIMEOUT="5").expect(0, "8 passed")


@pytest.mark.slow
def test_no_shared_teardown_is_retried(scratch, cpu):
    tests = "def test_writes(ledger): ledger.append(1)\ndef test_reads(ledger): pass\n"
    crashes = """
@pytest.fixture(scope="module")
def ledger():
    yield (entries := [])
    assert not entries or os._exit(1)
"""
    finalizes = """
entries = []
@pytest.fixture
def ledger(request):
    entries or request.node.parent.addfinalizer(lambda: entries and 1 / 0)
    return entries
"""
    for name, fixture in (("test_a.py", crashes), ("test_b.py", finalizes)):
        scratch.write(name, f"import os, pytest\n{fixture}{tests}")
    cpu(ACCELCI_RETRIES="1").expect(1, "1 error, 1 failed, 2 passed")


@pytest.mark.slow
def test_a_pytest_without_workers_and_a_command_have_deadlines(scratch, cpu):
    scratch.write("test_a.py", "import time\ndef test_hangs(): time.sleep(600)")
    cpu("--", "-n0", ACCELCI_TEST_TIMEOUT="1").expect(1, "pytest hung", "in test_hangs")
    unblock = "import os; os.set_blocking(1, False)"
    check = (
        "import os, time; assert os.get_blocking(1); print('blocks', flush=True); time.sleep(600)"
    )
    commands = [["python", "-c", unblock], ["python", "-c", check]]
    scratch.configure(f"before-test = {commands}\ncommand-timeout = 2")
    cpu().expect(1, "\nblocks\n", "command-timeout = 2 s")


def test_a_marked_test_does_not_vanish_in_phase_two(scratch, cpu):
    marked = "import os, pytest\nMANY = 'JAX_NUM_CPU_DEVICES' in os.environ\n{}\n"
    marked += "@pytest.mark.multiaccelerator\ndef test_many(): assert 0\n{}"
    scratch.write(
        "test_a.py", marked.format("MANY and pytest.skip('few', allow_module_level=True)", "")
    )
    scratch.write("test_b.py", marked.format("def test_one(): pass", "if MANY: del test_many"))
    cpu().expect(1, "1 not run, 1 passed, 1 skipped", "test_b.py::test_many", "skipped: few")
    assert scratch.record("cpu")["phases"][1]["not_run"] == ["test_b.py::test_many"]
    assert scratch.junit_names("cpu", "multi") == ["test_many"]


def test_an_exit_with_0_proves_nothing(scratch, cpu):
    scratch.write(
        "test_a.py", "import os\ndef test_a(request): request.addfinalizer(lambda: os._exit(0))"
    )
    cpu("--", "-n0").expect(1, "before its session had ended")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plugin", "mark", "fault"),
    [
        ("pytest-rerunfailures", "pytest.mark.flaky(reruns=1)", "os._exit(1)"),
        ("pytest-retry", "pytest.mark.flaky(retries=1)", "1 / 0"),
        ("flaky", "__import__('flaky').flaky", "1 / 0"),
    ],
)
def test_a_test_that_a_rerun_plugin_saved_is_flaky(scratch, cpu, plugin, mark, fault):
    scratch.write(
        "test_a.py",
        f"""
        import os, pytest
        def is_first(name): return not os.path.exists(name) and open(name, "w")
        @{mark}
        def test_fails_once(): assert not is_first("a"), "first try"
        @{mark}
        def test_breaks_once(): is_first("b") and {fault}
        @{mark}
        def test_passes(monkeypatch): monkeypatch.setattr("json.dumps", lambda *_, **__: "")
        """,
    )
    if plugin == "pytest-rerunfailures":
        # Its worker sends the number of reruns without waiting, and an instant crash can reach the
        # controller first, which then asks for no rerun. Reading the number back waits for it.
        scratch.write(
            "conftest.py",
            "def pytest_runtest_setup(item): item.config.failures_db.get_test_reruns(item.nodeid)",
        )
    with_plugin(scratch, plugin)
    cpu("--", "--junit-prefix=cpu").expect(0, "2 flaky, 1 passed", "first try")
    cases = ElementTree.parse(scratch.artifact("cpu", "junit-single.xml")).iter("testcase")
    assert sorted((case.get("name"), [child.tag for child in case]) for case in cases) == [
        ("test_breaks_once", ["flakyFailure"]),
        ("test_fails_once", ["flakyFailure"]),
        ("test_passes", []),
    ]


@pytest.mark.slow
def test_a_failure_stands_if_its_rerun_only_skips(scratch, cpu):
    scratch.write(
        "test_a.py",
        "import pytest\nr = []\ndef test_a(): assert r.append(1) or r[1:] and pytest.skip()",
    )
    with_plugin(scratch, "pytest-rerunfailures")
    cpu("--", "--reruns=1").expect(1, "1 failed")
    (case,) = ElementTree.parse(scratch.artifact("cpu", "junit-single.xml")).iter("testcase")
    assert [child.tag for child in case] == ["failure"]
