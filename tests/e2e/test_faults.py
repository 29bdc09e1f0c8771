"""Faults on runners. Each gives a clear message or a recovery, and the next run works."""

import shlex
import subprocess

import pytest

from support import toy_jax
from support.scratch import Result, need, wait_for

SESSION, ONLY_INSTALL = "tpu_tests-nightly", ["--install-only"]


def on_a_small_disk(scratch, script):
    """Run a script in a mount namespace of its own, where ./small holds 256 KiB."""
    need("unshare")
    (scratch.root / "small").mkdir()
    start = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=256k none small"
    if subprocess.run([*start, mount], cwd=scratch.root, capture_output=True).returncode:
        pytest.skip("the kernel allows this user no mount namespace")
    run = shlex.join(scratch.argv("accelci", "test.cpu", "--workers=1"))
    text = f"{mount}; run() {{ {run}; echo exit $?; }}; {script}"
    done = subprocess.run([*start, text], cwd=scratch.root, env=scratch.env, capture_output=True)
    return Result(done.returncode, done.stdout.decode(), done.stderr.decode())


@pytest.mark.slow
def test_a_full_disk_never_leaves_the_last_runs_verdict(scratch):
    scratch.write("test_a.py", "def test_a(): pass")
    script = """
        export ACCELCI_ARTIFACTS=small; run; ln small/cpu/* small; cat /dev/zero > small/fill; run
        grep -q passed small/cpu/run.json || echo no verdict; rm small/fill; run
    """
    result = on_a_small_disk(scratch, script).expect(0, "cpu/run.json. Free some space")
    said = [line for line in result.stdout.splitlines() if line.startswith(("exit", "no verdict"))]
    assert said == ["exit 0", "exit 3", "no verdict", "exit 0"]


@pytest.mark.slow
def test_a_full_temporary_folder_is_no_failure_of_the_tests(scratch):
    tests = "import os\ndef test_fills(): os.system('cat /dev/zero > $TMPDIR/fill')\n"
    scratch.write("test_a.py", tests + "def test_fails(): assert 0, 'y' * 9000")
    on_a_small_disk(scratch, 'export TMPDIR="$PWD/small"; run').expect(0, "was full", "exit 3")


def test_a_full_or_read_only_cache_costs_only_time(scratch):
    scratch.write("test_a.py", "def test_a(): pass")
    script = """
        export ACCELCI_CACHE_DIR=small/cache; cat /dev/zero > small/fill; run
        rm -r small/*; mount -o remount,bind,ro small || exit; run
    """
    assert on_a_small_disk(scratch, script).expect(0).stdout.count("exit 0") == 2


def test_nightly_wheels_need_a_cache_and_say_so(scratch, nightly):
    toy_jax.add_nightly(nightly, 0)
    blocked = str(scratch.write("file", "") / "cache")
    lock = ("lock", "--flavor=nightly")
    scratch.accelci(*lock, ACCELCI_CACHE_DIR=blocked).expect(3, blocked, "ACCELCI_CACHE_DIR")
    scratch.accelci(*lock).expect(0)


def test_output_goes_through_a_link_and_not_over_it(scratch, stable):
    (scratch.root / "link").symlink_to(scratch.write("real.txt", ""))
    scratch.accelci("lock", "--output=link").expect(0)
    assert "jax==" in (scratch.root / "real.txt").read_text()


@pytest.mark.parametrize("source", ["stable", "nightly"])
def test_an_index_that_fails_or_stalls(scratch, stable, nightly, source):
    toy_jax.add_nightly(nightly, 0)
    index, variable = (
        (stable, "ACCELCI_INDEX") if source == "stable" else (nightly, "NIGHTLY_INDEX")
    )
    scratch.env |= {"ACCELCI_INDEX_TIMEOUT": "1", "UV_HTTP_RETRIES": "0"}
    lock = ("lock", "--flavor=nightly")
    index.status = 500
    scratch.accelci(*lock).expect(3, "500", "LIBTPU_LINKS" if index is nightly else variable)
    scratch.accelci(*lock, "--no-libtpu").expect(3, "500", variable)
    index.status, index.stalls = None, "simple"
    scratch.accelci(*lock).expect(3, "timed out", variable)
    index.stalls = None
    scratch.accelci(*lock).expect(0)


@pytest.mark.slow
def test_a_second_run_and_a_kill_in_the_middle_of_an_install(scratch, stable, nightly):
    toy_jax.add_nightly(nightly, 0)
    scratch.session(SESSION, nox=ONLY_INSTALL).expect(0)
    scratch.write(
        "lock.txt",
        (scratch.root / ".nox" / SESSION / "accelci-lock.txt").read_text() + "six==1.0\n",
    )
    stable.stalls = "files/six"
    run = scratch.start("nox", "-s", SESSION, *ONLY_INSTALL, "--", "--lock=lock.txt")
    wait_for(lambda: any("files/six" in path for path in stable.requests))
    scratch.session(SESSION, nox=ONLY_INSTALL).expect(1, "Another run is using")
    run.kill()
    run.wait()
    stable.stalls = None
    # -R trusts the venv, but not one whose install never ended.
    result = scratch.session(SESSION, "--simulate=v4-8", nox=["-R"])
    assert "Keeping the installed" not in result.text
    scratch.session(SESSION, "--lock=lock.txt", nox=ONLY_INSTALL).expect(0)
    assert list(scratch.root.glob(f".nox/{SESSION}/lib/*/site-packages/six-1.0*"))


def test_a_killed_pytest_is_no_test_failure_and_a_listing_is_no_pass(scratch):
    scratch.write("test_a.py", "def test_a(): pass")
    scratch.accelci("test.cpu", "--", "--co").expect(0)
    assert scratch.record("cpu")["status"] == "listed"
    scratch.write("conftest.py", "import os; os.kill(os.getpid(), 9)")
    scratch.accelci("test.cpu").expect(3, "Signal 9 ended pytest")


def test_a_summary_that_cannot_be_written_leaves_the_verdict(scratch):
    scratch.write("test_a.py", "def test_a(): pass")
    ci = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(scratch.root)}
    scratch.accelci("test.cpu", "--workers=1", **ci).expect(0, "Cannot write the summary")
