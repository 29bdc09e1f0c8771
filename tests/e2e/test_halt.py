"""Halting for a connection, and attaching to it."""

import functools
import os
import select
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.scratch import is_alive, wait_for


@pytest.fixture
def halted(scratch):
    jobs = []
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        scratch.env["ACCELCI_HALT_DIR"] = folder

        def start(*args, **env):
            jobs.append(scratch.start("accelci", *args, **env))
            wait_for(lambda: "accelci attach" in output(scratch) or jobs[-1].poll() is not None)
            return jobs[-1]

        yield start
        for job in jobs:
            job.kill()
            job.wait()


def output(scratch):
    return (scratch.root / "output.txt").read_text()


def test_a_shell_before_the_tests(scratch, halted, jax_python):
    scratch.write("test_a.py", "def test_a(): open('fixed')")
    job = halted(
        "test.cpu", "--python", jax_python, ACCELCI_HALT="yes", MINE="kept", HF_TOKEN="hunter2"
    )
    (path,) = Path(scratch.env["ACCELCI_HALT_DIR"]).iterdir()
    assert stat.S_ISSOCK(path.stat().st_mode)
    script = 'touch fixed; echo "$MINE [$HF_TOKEN] $JAX_PLATFORMS"; command -v python\n'
    scratch.accelci("attach", stdin=script).expect(0, "kept [] cpu", str(jax_python))
    assert job.wait(90) == 0
    scratch.accelci("attach").expect(3, "No job")


def test_cancelling_a_halt_on_failure_keeps_the_jobs_result(scratch, halted, jax_python):
    scratch.write("test_a.py", "def test_a(): assert False")
    job = halted("test.cpu", "--python", jax_python, "--workers", "1", ACCELCI_HALT="on-failure")
    assert (job.poll(), scratch.record("cpu")["status"]) == (None, "failed")
    job.send_signal(signal.SIGTERM)
    assert (job.wait(30), scratch.record("cpu")["exit_code"]) == (1, 1)


@pytest.mark.parametrize("deadline", ["halt-idle-timeout", "halt-max-time"])
def test_a_forgotten_shell_is_ended_with_what_it_runs(scratch, halted, deadline):
    scratch.configure(f"{deadline} = 4")
    job = halted("halt")
    ours, theirs = os.openpty()
    argv = scratch.argv("accelci", "attach")
    # Restore SIGHUP's default, as in a user's terminal. Under nohup, the tests ignore it.
    heed = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(
        argv, env=scratch.env, stdin=theirs, stdout=theirs, preexec_fn=heed
    ) as client:
        os.write(ours, b"sh -c 'echo $$ > pid; exec sleep 600'\n")
        while client.poll() is None:
            if select.select([ours], [], [], 0.1)[0]:
                os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert job.wait(30) == 0
    assert deadline in output(scratch)
    wait_for(lambda: not is_alive(int((scratch.root / "pid").read_text())), 10)


def test_nobody_comes_and_bad_values(scratch, halted):
    scratch.accelci("halt", ACCELCI_HALT_CONNECT_TIMEOUT="0.1").expect(0, "nobody attached")
    assert not scratch.accelci("halt", "--when", "no").expect(0).text
    scratch.accelci("test.cpu", ACCELCI_HALT="off").expect(2, "ACCELCI_HALT: unknown value")
    Path(scratch.env["ACCELCI_HALT_DIR"]).chmod(0o755)
    scratch.accelci("halt").expect(3, "not a private folder")
