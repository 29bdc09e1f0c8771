"""repro, report and bisect, with tiny nightlies on loopback and everything else real."""

import json
import re
import shutil
import signal
import subprocess

import pytest

from support import real, toy_jax
from support.scratch import Scratch, need, wait_for
from support.toy_jax import stamp

NIGHTLY = "cpu_tests-nightly"
TESTS = """
import os, jaxlib
def test_fine(): open(os.environ["LOG"], "a").write("fine\\n")
def test_broken():
    assert not jaxlib.BROKEN, os.environ.get("JAX_MY_FLAG")
"""


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *args], cwd=folder, text=True)


@pytest.fixture
def publish(scratch, serve, tmp_path):
    need("git")
    index = serve("nightly")
    scratch.env |= {"ACCELCI_NIGHTLY_INDEX": index.url, "LOG": str(tmp_path / "log")}
    scratch.configure("accelerators = ['cpu']")
    scratch.write("test_a.py", TESTS)
    scratch.write(".gitignore", "__pycache__")
    git(scratch.root, "init")
    git(scratch.root, "add", ".")
    git(scratch.root, "commit", "-m", "Tests")

    def publish(days_ago, broken):
        version = f"0.9.1.dev{stamp(days_ago)}"
        index.add("jax", version, toy_jax.jax_requires("0.9.1", "0.0.30"))
        return index.add("jaxlib", version, body=f"BROKEN = {broken}")

    return publish


@pytest.mark.slow
def test_a_fresh_clone_gets_the_same_failure_after_a_newer_nightly(scratch, publish, tmp_path):
    publish(1, broken=True)
    scratch.session(NIGHTLY, JAX_MY_FLAG="recorded").expect(1, "accelci repro test-artifacts/")
    red = scratch.record(NIGHTLY)
    assert (red["commit"], red["dirty"]) == (git(scratch.root, "rev-parse", "HEAD").strip(), False)
    artifact = shutil.make_archive(tmp_path / "artifact", "zip", scratch.root / "test-artifacts")
    publish(0, broken=False)
    scratch.session(NIGHTLY, "--workers=1").expect(0)
    changed = f"| jaxlib | 0.9.1.dev{stamp(0)} | 0.9.1.dev{stamp(1)} |"
    scratch.accelci("report", artifact, "test-artifacts").expect(
        0, changed, "JAX_MY_FLAG | - | recorded"
    )

    git(tmp_path, "clone", scratch.root, "clone")
    clone = Scratch(tmp_path / "clone", tmp_path / "empty cache")
    clone.env |= {name: scratch.env[name] for name in ("ACCELCI_NIGHTLY_INDEX", "LOG")}
    clone.accelci("repro", artifact).expect(
        1, "AssertionError: recorded", "Nothing that accelci records"
    )
    assert clone.record("repro")["packages"] == red["packages"]
    assert clone.outcomes("repro") == {"test_broken": "failed"}
    assert git(clone.root, "status", "--porcelain", "--ignored") == "!! test-artifacts/\n"
    clone.write("test_a.py", TESTS.replace("test_broken", "test_renamed"))
    clone.accelci("repro", artifact).expect(
        3, "has no test_a.py::test_broken", "uncommitted changes"
    )
    clone.accelci("repro", artifact, "--all").expect(1, "1 failed, 1 passed")


@pytest.mark.slow
def test_a_record_cannot_run_anything(scratch, publish):
    publish(0, broken=True)
    scratch.session(NIGHTLY, "--workers=1").expect(1)
    original = scratch.record(NIGHTLY)
    scratch.write("plug.py", "open('ran', 'w')")

    def repro(*args, **changes):
        path = scratch.write("edited.json", json.dumps(original | changes))
        return scratch.accelci("repro", path, *args)

    env = {"LD_PRELOAD": "/x.so", "PYTEST_ADDOPTS": "-p plug", "XLA_FLAGS": "--xla_dump_to=/x"}
    repro(env=env, pytest_args=["-p", "plug", "-x"]).expect(
        1, "LD_PRELOAD PYTEST_ADDOPTS XLA_FLAGS -p plug."
    )
    assert not (scratch.root / "ran").exists()
    for line, message in (
        ("six @ http://127.0.0.1:9/six.whl", "does not name"),
        ("-e ./elsewhere", "does not name"),
        ("--extra-index-url http://127.0.0.1:9/", "not a pinned requirement"),
        ("six==1.17.0", "does not need"),
    ):
        repro(lock=original["lock"] + line).expect(2, message)
    repro("--trust", pytest_args=["-p", "plug"], lock=original["lock"] + "six==1.17.0").expect(1)
    assert (scratch.root / "ran").exists()


@pytest.mark.slow
def test_the_failed_workers_order(scratch, jax_python):
    scratch.write(
        "conftest.py",
        """
        import os
        def pytest_collection_modifyitems(items):
            items.sort(key=lambda item: item.name, reverse="BACKWARDS" in os.environ)
    """,
    )
    scratch.write(
        "test_a.py",
        """
        STATE = []
        def test_a_later(): pass
        def test_b_victim(): assert not STATE
        def test_c_polluter(): STATE.append(1)
    """,
    )
    scratch.accelci("test.cpu", "--python", jax_python, "--workers", "1", BACKWARDS="1").expect(1)
    again = ("repro", "test-artifacts/cpu", "--python", jax_python)
    scratch.accelci(*again).expect(0)
    scratch.accelci(*again, "--order").expect(1)
    assert list(scratch.outcomes("repro").items()) == [
        ("test_c_polluter", "passed"),
        ("test_b_victim", "failed"),
    ]


@pytest.mark.slow
def test_a_mended_import_error_passes(scratch, jax_python):
    scratch.write("test_a.py", "import nowhere")
    scratch.accelci("test.cpu", "--python", jax_python, "--workers", "1").expect(1)
    scratch.write("test_a.py", "def test_a(): pass")
    scratch.accelci("repro", "test-artifacts/cpu", "--python", jax_python).expect(0, "1 passed")


def test_shards_run_each_test_once_and_report_sees_when_they_do_not(scratch, jax_python):
    def shard(number, tests):
        scratch.write("test_a.py", "".join(f"def test_{n}(): pass\n" for n in range(tests)))
        args = ("--python", jax_python, "--workers", "1", "--shard", f"{number}/2")
        scratch.accelci("test.cpu", *args).expect(0)
        shutil.copy(scratch.artifact("cpu", "run.json"), scratch.root / f"{number}.json")
        return list(scratch.outcomes("cpu"))

    assert sorted(shard(1, 5) + shard(2, 5)) == [f"test_{n}" for n in range(5)]
    scratch.accelci("report", "1.json", "2.json").expect(0)
    scratch.accelci("report", "1.json").expect(1, "needs each of 2 once")
    assert shard(2, 1) == []
    scratch.configure("""
        matrix.flavors = ["pypi_latest"]
        runners = [{ accelerator = "cpu", runs-on = "any", shards = 2 }]
    """)
    # A nox session would have recorded the flavor.
    for path in (scratch.root / "1.json", scratch.root / "2.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"flavor": "pypi_latest"}))
    page = scratch.root / "page.md"
    result = scratch.session("ci_report", "1.json", "2.json", GITHUB_STEP_SUMMARY=str(page))
    result.expect(1, "the shards disagree")
    assert "the shards disagree" in page.read_text()


@pytest.mark.slow
def test_bisecting_16_nightlies_with_a_gap_and_a_broken_day(scratch, publish):
    for days_ago in set(range(17)) - {11}:
        wheel = publish(days_ago, broken=days_ago <= 5)
        if days_ago == 7:  # The first nightly that the search tries.
            wheel.write_bytes(b"cut short")
    args = (
        "bisect",
        "--good",
        stamp(16),
        "--bad",
        stamp(0),
        "--workers",
        "1",
        "--",
        "-k",
        "broken",
    )
    first = scratch.start("accelci", *args)
    wait_for(lambda: (scratch.root / "output.txt").read_text().count("Trying") >= 4)
    first.send_signal(signal.SIGTERM)
    assert first.wait(30) == 143
    result = scratch.accelci(*args).expect(0, "Resuming with 2 outcomes", "Skipping")
    last_good, first_bad = re.findall(r"(?:Last good|First bad) nightly: (\S+)", result.stdout)
    assert (last_good.replace("-", ""), first_bad.replace("-", "")) == (stamp(6), stamp(5))
    assert result.stdout.count("Trying") <= 5
    scratch.accelci("bisect", "--good", stamp(1), "--bad", stamp(0)).expect(2, "fail with --good")


@pytest.mark.libtpu
def test_bisecting_real_libtpu_releases(scratch):
    real.need_x86_linux()
    scratch.configure("flavors.fixed.jax = '0.12.1'")
    shutil.copy(real.REPO / "tests/accelerator/pallas/test_kernels.py", scratch.root)
    ends = ("--package", "libtpu", "--bad", "0.0.49", "--good", "0.0.53.3", "--flavor", "fixed")
    result = scratch.accelci(
        "bisect", *ends, "--python", real.python("3.12"), "--workers", "1", "--", "-k", "add"
    )
    result.expect(0, "Last bad libtpu: 0.0.52", "First good libtpu: 0.0.53.1")
