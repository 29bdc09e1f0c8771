# /// script
# requires-python = ">=3.10"
# dependencies = [
#   "argcomplete>=3",
#   "filelock>=3.16",
#   "invoke>=3",
#   "junitparser>=5",
#   "msgspec>=0.19",
#   "nox>=2026.10.20",
#   "nvidia-ml-py>=12.535",
#   "packaging>=24",
#   "platformdirs>=4",
#   "pypi-simple>=1.8",
#   "requests>=2.32",
#   "tomli>=2; python_version < '3.11'",
#   "tomli-w>=1",
#   "uv>=0.13.15",
#   "webencodings>=0.5.1",
# ]
# ///
"""accelci's own sessions, run from the checkout, and this repository's tests and linters."""

import os
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "ci"))

from accelci import sessions

sessions.register()

# One worker more than there are CPUs, since many tests spend some of their time waiting.
_PYTEST = ("pytest", f"-n{(os.cpu_count() or 1) + 1}", "--dist=worksteal")
_WITH_LIBTPU = {"TESTS_WITH_LIBTPU": "1"}


def _install(session: nox.Session) -> None:
    session.install("--require-hashes", "-r", "requirements/dev.txt")
    session.install("--no-deps", "-e", ".")


@nox.session(venv_backend="uv", reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff and mypy."""
    _install(session)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")


@nox.session(venv_backend="uv", reuse_venv=True, default=False)
def tests(session: nox.Session) -> None:
    """Run accelci's own tests and report their coverage. `-- -m slow` runs the slow tier."""
    _install(session)
    session.env["TESTS_WITH_LIBTPU"] = None
    session.env["PYTHONDONTWRITEBYTECODE"] = None  # Each process would compile pytest anew.
    pytest = (*_PYTEST, "-m", "not slow", *session.posargs)
    try:
        if session.posargs:  # The coverage of some other choice of tests would say little.
            session.run(*pytest)
            return
        session.run("coverage", "erase")
        session.run("coverage", "run", "-m", *pytest)
        session.run("coverage", "combine", "--quiet")
        session.run("coverage", "report")
    finally:
        _say_what_was_not_run(session)


def _say_what_was_not_run(session: nox.Session) -> None:
    listing = ("pytest", "--collect-only", "--quiet", "-m", "libtpu")
    if listed := session.run(*listing, env=_WITH_LIBTPU, silent=True, log=False):
        count = sum("::" in line for line in str(listed).splitlines())
        session.warn(
            f"{count} tests were NOT RUN, since they install libtpu, which many indexes refuse. "
            "So the compiler level is untested here. `nox -s libtpu_tests` runs them."
        )


@nox.session(venv_backend="uv", reuse_venv=True, default=False)
def libtpu_tests(session: nox.Session) -> None:
    """Run the tests of the compiler level. They need x86-64 Linux, and an index with libtpu."""
    _install(session)
    session.run(*_PYTEST, "-m", "libtpu", *session.posargs, env=_WITH_LIBTPU)


@nox.session(venv_backend="uv", reuse_venv=True, default=False)
def schema(session: nox.Session) -> None:
    """Write the JSON schema of config again."""
    _install(session)
    session.run("python", "bin/generate_schema.py")


@nox.session(venv_backend="uv", reuse_venv=True, default=False)
def bench(session: nox.Session) -> None:
    """Measure accelci beside the usual way. After `--`, name some of benchmarks/*.py."""
    _install(session)
    every = {path.stem for path in Path("benchmarks").glob("[!_]*.py")}
    need_checkouts = {
        "changed_commits",
        "multi_host_suite",
        "pallas_sample",
        "refused_kernels",
        "tokamax_suite",
    }
    names = session.posargs or sorted(every - need_checkouts)
    env = {"PYTHONPATH": "tests", "PYTHONDONTWRITEBYTECODE": None}
    for name in names:
        session.run("python", f"benchmarks/{name}.py", env=env)


@nox.session(venv_backend="uv", reuse_venv=True, default=False)
def dev_lock(session: nox.Session) -> None:
    """Refresh requirements/dev.txt."""
    session.run(
        *("uv", "pip", "compile", "pyproject.toml", "requirements/dev.in", "--quiet", "--upgrade"),
        *("--universal", "--python-version=3.10", "--generate-hashes", "--no-annotate"),
        *("--extra=azure", "--extra=gcp"),
        *("--custom-compile-command=nox -s dev_lock", "--output-file=requirements/dev.txt"),
    )
