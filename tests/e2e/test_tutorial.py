"""The tutorial's commands work, and print what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from accelci.records import storage
from accelci.testrun import summary
from support import real
from support.scratch import REPO, Result

_COMMAND = re.compile(r"^\$ (.*<<END\n(?s:.*?)^END|.*)\n((?:(?!\$ |```).*\n)*)", re.M)
# A summary has these lines only if the machine was slow enough.
_SLOWEST_TESTS = re.compile(r"^  Slowest tests:\n(?: +[\d.]+ s  .*\n)+", re.M)


def commands(page):
    """Return each command of a page, with the output that is shown below it."""
    return _COMMAND.findall((REPO / page).read_text())


def without_layout(text):
    """Normalise numbers and whitespace: times, versions and figures vary, and lines wrap."""
    text = _SLOWEST_TESTS.sub("", text)
    return re.sub(r"\s+", " ", re.sub(r"[+-]?\d+(\.\d+)*", "0", text)).strip()


def assert_shows(text, shown):
    for part in shown.split("...\n"):
        assert without_layout(part) in without_layout(text), text


def follow(scratch, tmp_path, compares_output):
    (tmp_path / "accelci").symlink_to(REPO)
    env = scratch.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env |= {
        f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    folder, steps = tmp_path, commands("docs/tutorial.md")
    assert len(steps) > 8
    for command, shown in steps:
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        is_red = "accelci: error" in shown or "FAILED" in shown
        result = Result(done.returncode, done.stdout, "").expect(int(is_red))
        if compares_output:
            assert_shows(result.text, shown)
        folder = tmp_path / "transformer"


@pytest.mark.slow
def test_the_tutorial_without_libtpu(scratch, tmp_path, refusing_mirror, one_tpu_worker):
    follow(scratch, tmp_path, compares_output=True)


@pytest.mark.libtpu
def test_the_tutorial_with_libtpu(scratch, tmp_path):
    real.need_x86_linux()
    follow(scratch, tmp_path, compares_output=False)


def test_the_readmes_failure_is_the_tutorials():
    ((command, shown),) = commands("README.md")
    assert_shows(dict(commands("docs/tutorial.md"))[command], shown)


def test_a_slow_machine_prints_what_a_quick_one_does(tmp_path, capsys):
    (record,) = storage.read_all(REPO / "tests/released/records/tests/run.json")
    printed = []
    for seconds in (0.1, 100):
        for test in record.tests:
            test.seconds = seconds
        summary.closing(record, tmp_path, tmp_path, is_verbose=False)
        printed.append(capsys.readouterr().out)
    quick, slow = printed
    assert len(slow.splitlines()) > len(quick.splitlines())
    assert without_layout(slow) == without_layout(quick)
