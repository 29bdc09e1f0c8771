"""What a person sees of a run."""

import os
import pty
import re
import subprocess

import pytest

from support import real
from support.scratch import wait_for

PASSING = "import jax\ndef test_a(): jax.numpy.ones(3) + 1"
FAILING = """
    import logging, pytest
    def helper(n):
        logging.warning("a library's chatter")
        raise ValueError(f"bad size {n}")
    @pytest.mark.parametrize("n", range(6))
    def test_a(n): helper(n)
    def test_b(): assert 1 == 2
"""


def test_a_pass_is_short(scratch, jax_python):
    scratch.write("test_a.py", PASSING)
    lines = scratch.accelci("test.tpu", "--python", jax_python, "--workers=1").expect(0).text
    assert len(lines.splitlines()) <= 15, lines
    assert "SIMULATED" in lines
    assert not re.search("busy|Slowest|session starts", lines)


def test_failures_appear_once_by_cause_and_v_brings_back_the_rest(scratch):
    scratch.write("test_a.py", FAILING)
    text = scratch.accelci("test.cpu", "--workers=1", "--", "--durations=1").expect(1).text
    for once in (
        "bad size 0",
        "test_a.py:4: raise",
        "and 2 more",
        "Their messages differ",
        "FAILED test_a.py::test_b",
        "slowest 1 durations",
    ):
        assert text.count(once) == 1, text
    assert not re.search("chatter|bad size 1|accelci: reports|generated xml", text)
    assert text.count("7 failed") == 1, text
    assert "chatter" in scratch.artifact("cpu", "pytest.log").read_text()
    for args in (["-v"], ["--", "-v"]):
        scratch.accelci("test.cpu", "--workers=1", *args).expect(1, "chatter", "busy", "Slowest")
    scratch.accelci("test.cpu", "--", "--no-such").expect(2, "unrecognized arguments: --no-such")


@pytest.mark.parametrize("has_colour", [True, False])
def test_a_terminal_gets_progress_and_fits_80_columns(scratch, has_colour):
    waiting = "import os, time\ndef test_waits():\n    while not os.path.exists('seen'):\n"
    waiting += "        time.sleep(0.05)\n"
    scratch.write("test_a.py", f"def test_fails(): raise ValueError('word ' * 30)\n{waiting}")
    ours, theirs = pty.openpty()
    env = scratch.env | {"COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "" if has_colour else "1"}
    argv = scratch.argv("accelci", "test.cpu", "--workers=1")
    text = b""
    with subprocess.Popen(
        argv,
        cwd=scratch.root,
        env=env | {"ACCELCI_TEST_TIMEOUT": "60"},
        stdout=theirs,
        stderr=theirs,
    ):
        while b"Reproduce with" not in text:
            text += os.read(ours, 4096)
            if b"1 of 2 tests, 1 failed" in text:
                scratch.write("seen", "")
    os.close(ours)
    os.close(theirs)
    assert scratch.outcomes("cpu") == {"test_fails": "failed", "test_waits": "passed"}
    assert (b"\x1b[31mFAILED" in text) == has_colour
    assert max(map(len, re.sub(rb"\x1b\[\d*[mK]", b"", text).splitlines())) <= 80


def test_a_simulated_run_says_nothing_of_busy_chips(scratch, jax_python):
    scratch.write("test_a.py", PASSING)
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(scratch.root / "summary")}
    args = ("test.tpu", "--python", jax_python, "--workers=1", "--simulate=v5e-8")
    text = scratch.accelci(*args, **env).expect(0, "Workers were busy").text
    text += (scratch.root / "summary").read_text()
    text += scratch.artifact("tpu", "timeline.svg").read_text()
    assert not re.search(r"Chips were|Utilisation|>(other )?chip", text)


@pytest.mark.parametrize("env", [{}, {"CI": "true"}], ids=["redirected", "verbose in CI"])
def test_a_log_gets_lines_of_progress(scratch, env):
    waiting = "def test_waits():\n    while not os.path.exists('seen'): time.sleep(0.05)\n"
    scratch.write("test_a.py", f"import os, time\ndef test_quick(): pass\n{waiting}")
    hurried = "from accelci import cli, log\nlog.progress_gap = lambda elapsed: 0.1\ncli.main()"
    scratch.write("hurried.py", hurried)
    with scratch.start("hurried", "test.cpu", "--workers=1", **env) as run:
        output = scratch.root / "output.txt"
        try:
            wait_for(lambda: re.search(r"^ +\d+ s  1 of 2 tests$", output.read_text(), re.M))
        finally:
            scratch.write("seen", "")
    assert run.returncode == 0
    assert b"\r" not in output.read_bytes()


def test_the_first_line_of_a_failure_names_its_cause_even_in_colour(scratch):
    tests = {
        "import nosuch": "ModuleNotFoundError: No module named 'nosuch'",
        "from os import gone": "ImportError: cannot import name 'gone' from 'os'",
        "raise ImportError('\\n\\nInstall it')": "ImportError: Install it",
        "def f(:": "SyntaxError: ",
        "def test_a(no_fixture): pass": "fixture 'no_fixture' not found",
        "'>>> 1'": "A doctest failed.",
    }
    for number, code in enumerate(tests):
        scratch.write(f"test_{number}.py", code)
    result = scratch.accelci(
        "test.cpu", "--workers=1", "-v", "--", "--doctest-modules", PY_COLORS="1"
    )
    for number, cause in enumerate(tests.values()):
        assert re.search(rf"^\w+ test_{number}.py.*\n  {re.escape(cause)}", result.stdout, re.M)


def test_a_broken_conftest_is_shown_once_for_both_phases(scratch):
    scratch.write("conftest.py", "import nosuch")
    text = scratch.accelci("test.cpu", "--workers=1").expect(1, "has nosuch. Install").text
    assert text.count("import nosuch") == 1


def test_a_missing_module_is_traced_to_its_group(scratch):
    scratch.write(
        "pyproject.toml", "[dependency-groups]\nall = ['a', 'nosuch-py']\nx = ['nosuch-py']"
    )
    for name in ("a", "b"):
        scratch.write(f"test_{name}.py", "import nosuch")
    text = scratch.accelci("test.cpu", "--workers=1").expect(1, "nosuch is in the group x").text
    assert text.count("No module named 'nosuch'") == 1


def test_modules_that_fail_alike_are_one_cause(scratch):
    for name in ("a", "b"):
        scratch.write(f"test_{name}.py", "raise KeyError('same')")
    assert scratch.accelci("test.cpu", "--workers=1").expect(1).text.count("KeyError: 'same'") == 1


@pytest.mark.slow
def test_setup_py_gets_from_init_to_green_with_the_line_that_it_is_given(scratch):
    real.need_x86_linux()
    extras = "{'tests': ['six'], 'more': ['toolz']}"
    setup = (
        f"setup(name='mine', py_modules=['mine'], extras_require={extras}, tests_require=['idna'])"
    )
    scratch.write("setup.py", f"from setuptools import setup\n{setup}")
    scratch.write("mine.py", "")
    scratch.write("test_a.py", "import six, idna, mine, toolz\ndef test_a(): pass")
    scratch.accelci("init").expect(0, "the extra tests", "tests_require")
    line = 'extras = ["tests", "more"]'
    scratch.session("cpu_tests-pypi_latest", "--workers=1").expect(1, line)
    settings = (scratch.root / "accelci.toml").read_text()
    scratch.configure(settings.replace('extras = ["tests"]', line))
    scratch.session("cpu_tests-pypi_latest", "--workers=1").expect(0)


@pytest.mark.parametrize(
    ("typed", "offered"), [("accelci test.t", "test.tpu"), ("accelci cost --si", "--since")]
)
def test_the_shell_completes_tasks_and_options(scratch, typed, offered):
    path = scratch.root / "completions"
    env = {"COMP_LINE": typed, "COMP_POINT": str(len(typed)), "_ARGCOMPLETE": "1"}
    scratch.accelci(_ARGCOMPLETE_STDOUT_FILENAME=str(path), **env).expect(0)
    assert offered in path.read_text().split()


def test_a_dependencys_import_error_and_an_own_device_count_are_explained(scratch):
    scratch.configure("env = { JAX_NUM_CPU_DEVICES = '4', PYTHONPATH = 'site-packages' }")
    scratch.write("site-packages/old.py", "from os import gone")
    scratch.write("site-packages/older.py", "import os; os.gone")
    scratch.write("importlib_helpers.py", "import older")
    scratch.write("test_a.py", "import old")
    scratch.write("test_c.py", "import importlib_helpers")
    scratch.write("test_b.py", "def test_b(): raise RuntimeError('No 4 CPUs available')")
    result = scratch.accelci("test.cpu", "--workers=1")
    result.expect(1, "as it was imported, at old.py:1.", "at older.py:1.", "in `env` has no effect")
    assert "set cpu-devices" in result.stdout
    assert "importlib_helpers.py:1: import older" in result.stdout
