"""A run ends, loses no result, leaks nothing, and is green only if nothing went wrong."""

import json
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from support.scratch import is_alive, wait_for

FLAKY = "import os\ndef test_flaky(): assert os.path.exists('tried') or not open('tried', 'w')"
DAEMON = """
import subprocess, time
def start_daemon():
    child = subprocess.Popen(["/bin/sleep", "600"], start_new_session=True, env={})
    open("daemon", "w").write(str(child.pid))
"""


@pytest.fixture
def cpu(scratch):
    return lambda *args, **env: scratch.accelci("test.cpu", "--workers=1", *args, **env)


def test_no_hang_or_crash_stops_the_run_and_no_child_outlives_it(scratch, cpu):
    scratch.write(
        "test_a.py",
        DAEMON
        + """
import faulthandler, os
def fork():
    if os.fork() == 0:
        time.sleep(600)
def test_hangs_beside_a_fork():
    fork(), faulthandler.cancel_dump_traceback_later(), time.sleep(600)
def test_crashes_beside_a_fork(): fork(), os._exit(1)
def test_leaves_a_daemon(): start_daemon()
def test_fails_with_a_surrogate(): raise OSError(os.fsdecode(b"\\xff"))
""",
    )
    scratch.write(
        "conftest.py",
        """
        import time
        def pytest_sessionfinish(session):
            while hasattr(session.config, "workerinput"): time.sleep(1)
        """,
    )
    cpu(ACCELCI_TEST_TIMEOUT="1").expect(1, "in test_hangs_beside_a_fork", "3 failed, 1 passed")
    (problem,) = scratch.record("cpu")["phases"][0]["problems"]
    assert "hung after its last test" in problem
    assert "in pytest_sessionfinish" in problem
    assert not is_alive((scratch.root / "daemon").read_text())


@pytest.mark.slow
def test_a_killed_run_leaves_its_results_and_no_daemon(scratch):
    tests = "def test_a(): assert 0\ndef test_b(): start_daemon(), time.sleep(600)"
    scratch.write("test_a.py", DAEMON + tests)
    run = scratch.start("accelci", "test.cpu", "--workers=1")
    wait_for(
        lambda: (scratch.root / "daemon").exists() and scratch.record("cpu")["counts"].get("failed")
    )
    run.send_signal(signal.SIGKILL)
    run.wait()
    wait_for(lambda: not is_alive((scratch.root / "daemon").read_text()))
    record = scratch.record("cpu")
    assert (record["status"], record["hardware"]["kind"]) == ("running", "cpu")
    scratch.accelci("repro", "test-artifacts/cpu").expect(1, "1 failed")


@pytest.mark.slow
def test_a_retry_hides_neither_a_shared_teardown_nor_a_conftests_verdict(scratch, cpu):
    scratch.write(
        "test_a.py",
        """
        import os, pytest
        @pytest.fixture(scope="session")
        def ledger():
            entries = []
            yield entries
            assert not entries
        def test_flaky():
            assert os.path.exists("tried") or not open("tried", "w")
        def test_writes(ledger): ledger.append(1)
        def test_reads(ledger): pass
        """,
    )
    scratch.write(
        "conftest.py",
        """
        def pytest_sessionfinish(session):
            if session.testscollected > 1: session.exitstatus = 1
        """,
    )
    cpu(ACCELCI_RETRIES="1").expect(1, "1 error, 1 flaky, 1 passed")
    assert "failed the session" in scratch.record("cpu")["phases"][0]["problems"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hook", "stop", "args"),
    [
        ("sessionfinish", "pytest.exit('a leak', 1)", []),
        ("runtest_logfinish", "pytest.exit('a leak')", ["-n0"]),
        ("runtest_logfinish", "raise KeyboardInterrupt", ["-n0"]),
    ],
)
def test_a_retry_does_not_hide_that_the_session_was_stopped(scratch, cpu, hook, stop, args):
    scratch.write("test_a.py", FLAKY)
    scratch.write(
        "conftest.py",
        f"""
        import os, pytest
        is_retry = os.path.exists("tried")
        def pytest_{hook}():
            if not is_retry and "PYTEST_XDIST_WORKER" not in os.environ: {stop}
        """,
    )
    cpu("--", *args, ACCELCI_RETRIES="1").expect(1, "1 flaky", "stopped the session")


@pytest.mark.slow
def test_a_flaky_test_passes_also_at_maxfail(scratch, cpu):
    scratch.write("test_a.py", FLAKY)
    cpu("--", "-x", ACCELCI_RETRIES="1").expect(0, "1 flaky")


def test_min_kernels_is_not_dropped_silently(scratch):
    scratch.configure("min-kernels = 1")
    assert "min-kernels" not in scratch.accelci("test.tpu", "--dry-run").expect(0).text
    result = scratch.accelci("test.tpu", "--dry-run", "--no-compile-check")
    result.expect(0, "min-kernels is not applied")


def test_skips_are_counted_with_their_reasons_and_can_be_limited(scratch, cpu):
    scratch.write("test_b.py", "import pytest\npytest.importorskip('absent')")
    scratch.write(
        "test_a.py",
        """
        import pytest
        def test_runs(): pass
        @pytest.mark.xfail(run=False, reason="hangs")
        def test_never(): pass
        def test_only_subtests(subtests):
            with subtests.test(): pytest.skip("no chip")
        @pytest.mark.skip(reason="no chip")
        def test_skips(): pass
        """,
    )
    reasons = ("2 skipped: no chip", "could not import 'absent'", "xfail before it ran: hangs")
    cpu(ACCELCI_MAX_SKIPPED="79").expect(1, "4 of 5 tests were skipped, and max-skipped", *reasons)
    scratch.accelci("report", "test-artifacts").expect(0, "ran in no job", "| no chip |")


def test_no_artifact_holds_a_secret(scratch, cpu):
    scratch.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--db-password')")
    scratch.write(
        "test_a.py",
        """
        import os, pytest
        @pytest.mark.parametrize("key", [os.environ["API_KEY"]])
        def test_minioadmin(key, pytestconfig):
            print(os.environ["MIRROR"])
            raise ValueError([key, pytestconfig.getoption("--db-password"), os.environ["MIRROR"]])
        def test_shortened(): assert os.environ["HF_TOKEN"] == "x"
        def test_cut(): pytest.skip("x" * 195 + os.environ["API_KEY"])
        def test_long(): raise OSError("x" * 3985 + os.environ["API_KEY"])
        """,
    )
    env = {"API_KEY": "Leak1<'\"&\\é", "MIRROR": "https://me:Leak2pass@host/"}
    env |= {"MINIO_PASSWORD": "minioadmin", "GITHUB_ACTIONS": "true"}
    env["HF_TOKEN"] = f"Leak4{'-' * 40}Leak5"
    cpu("--", "--db-password", "Leak3pass", **env).expect(1)
    written = [
        *scratch.root.glob("test-artifacts/cpu/*"),
        *scratch.root.parent.glob("cache/**/*.json"),
    ]
    assert {path.suffix for path in written} >= {".json", ".xml", ".svg", ".md"}
    assert [path.name for path in written if "Leak" in path.read_text()] == []
    assert "test_minioadmin[****]" in scratch.junit_names("cpu", "single")
    assert ElementTree.parse(scratch.artifact("cpu", "junit-single.xml")).find(".//failure").text


def test_no_secret_is_in_the_artifacts_at_any_time(scratch, cpu):
    scratch.write("test_a.py", "import os\ndef test_a(): assert 0, os.environ['HF_TOKEN']")
    scratch.write(
        "conftest.py",
        """
        import subprocess
        def pytest_unconfigure(): subprocess.run("cp -r test-artifacts copy", shell=True)
        """,
    )
    cpu(HF_TOKEN="Leak12345").expect(1)
    copied = [path for path in scratch.root.glob("copy/**/*") if path.is_file()]
    assert "run.json" in [path.name for path in copied]
    assert [path.name for path in copied if "Leak" in path.read_text()] == []


@pytest.mark.parametrize("option", ["--setup-only", "--fixtures-per-test", "--collectonly"])
def test_listings_are_no_pass_and_no_failure(scratch, cpu, option):
    scratch.write(
        "test_a.py", "import pytest\n@pytest.mark.multiaccelerator\ndef test_a(): assert 0"
    )
    cpu("--", option).expect(0)
    assert sum(scratch.record("cpu")["counts"].values()) == 1
    assert scratch.record("cpu")["status"] == "listed"


@pytest.mark.slow
def test_odd_surroundings_get_a_result_or_a_clear_message(scratch, cpu, tmp_path):
    scratch.write("test_a.py", "def test_a(): pass")
    for script in ('"$@" test.cpu --workers=1 >&-', 'ulimit -v 250000; "$@" report test-artifacts'):
        argv = ["bash", "-c", script, "-", *scratch.argv("accelci")]
        subprocess.run(argv, cwd=scratch.root, env=scratch.env, check=True)
    (folder := tmp_path / "x:y").mkdir()
    cpu(TMPDIR=str(folder)).expect(3, "Change TMPDIR")
    scratch.configure("[[runners]]\naccelerator = 'cpu'\nruns-on = 'x'\nshards = 129")
    scratch.accelci("matrix").expect(2, "258 jobs or more")
    scratch.write("uv.toml", "pip = 1")
    scratch.accelci("lock").expect(2, "`pip` must be a table")


def test_an_internal_error_is_exit_3_with_its_traceback_on_request(scratch, cpu):
    scratch.write(
        "bug/sitecustomize.py",
        "from accelci.testrun import hardware\nhardware.find = lambda *_: 1 / 0",
    )
    path = str(scratch.root / "bug")
    assert (
        "Traceback" not in cpu(PYTHONPATH=path).expect(3, "Internal error", "ACCELCI_DEBUG=1").text
    )
    assert json.loads(scratch.artifact("cpu", "run.json").read_text())["status"] == "error"
    assert "Traceback" in cpu(PYTHONPATH=path, ACCELCI_DEBUG="1").stderr
