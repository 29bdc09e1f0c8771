"""A user's project in a temporary folder, driven through the real commands."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import coverage
import pytest

REPO = Path(__file__).parents[2]
_STRAY = re.compile(
    r"CI|GITHUB_\w+|TF_BUILD|NOX\w+|ACCELCI_\w+|JAX\w+|XLA_\w+|TPU_\w+|CUDA_\w+|LIBTPU_\w+"
    r"|PYTEST_\w+|PYTHON(PATH|DONTWRITEBYTECODE)|FORCE_COLOR|PY_COLORS"
    r"|COVERAGE_\w+|SSH_\w+|AZURE_\w+|BUILD\w+|CI_\w+|GOOGLE_\w+|CLOUDSDK_\w+"
)


def missing(what):
    """Skip the test for lack of something, or fail it under .ci/run, which installs everything."""
    if os.environ.get("TESTS_NEED_EVERYTHING"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            missing(program)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return bool(state.stdout.strip()) and not state.stdout.strip().startswith("Z")


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    def expect(self, code, *phrases):
        assert self.code == code, self.text
        for phrase in phrases:
            assert phrase in self.text, self.text
        assert not re.search(r'File ".*/(ci|site-packages)/accelci/', self.text), self.text
        return self


class Scratch:
    def __init__(self, root, cache):
        self.root = root
        self.python = sys.executable
        self.env = {name: value for name, value in os.environ.items() if not _STRAY.fullmatch(name)}
        self.env |= {
            "ACCELCI_CACHE_DIR": str(cache),
            # No test may reach the real nightly sources, or a chip of the machine it runs on.
            "ACCELCI_NIGHTLY_INDEX": str(root / "no-index"),
            "ACCELCI_LIBTPU_LINKS": str(root / "no-links"),
            "ACCELCI_SYSROOT": str(root / "sysroot"),
            "TPU_SKIP_MDS_QUERY": "1",
            # In the shared /tmp, pytest would spend minutes deleting what an earlier suite left.
            "PYTEST_DEBUG_TEMPROOT": str(root.parent),
        }
        self.write("noxfile.py", "from accelci import sessions\nsessions.register()\n")
        self.write("tasks.py", "from accelci.tasks import namespace\n")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def configure(self, text):
        self.write("accelci.toml", text)

    def argv(self, tool, *args):
        return [str(self.python), "-m", tool, *map(str, args)]

    def _measured(self, argv):
        """Measure the coverage of accelci's own process. Its children would only be slowed."""
        if not coverage.Coverage.current() or self.python != sys.executable:
            return argv
        options = ("--rcfile=/dev/null", f"--data-file={REPO / '.coverage'}", "--parallel-mode")
        return [argv[0], "-m", "coverage", "run", *options, "--source=accelci", *argv[1:]]

    def run(self, tool, *args, stdin="", **env):
        done = subprocess.run(
            self._measured(self.argv(tool, *args)),
            cwd=self.root,
            env=self.env | env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=900,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def start(self, tool, *args, **env):
        with (self.root / "output.txt").open("w") as output:
            return subprocess.Popen(
                self.argv(tool, *args),
                cwd=self.root,
                env=self.env | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def git(self, *args):
        identity = ("-c", "user.name=a", "-c", "user.email=a@a", "-c", "commit.gpgsign=false")
        done = subprocess.run(
            ["git", *identity, *args], cwd=self.root, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def commit(self):
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=change")

    def accelci(self, *args, **env):
        return self.run("accelci", *args, **env)

    def session(self, name, *args, nox=(), **env):
        return self.run("nox", "-s", name, *nox, "--", *args, **env)

    def artifact(self, name, file):
        return self.root / "test-artifacts" / name / file

    def record(self, name):
        return json.loads(self.artifact(name, "run.json").read_text())

    def outcomes(self, name):
        tests = [test for phase in self.record(name)["phases"] for test in phase["tests"]]
        return {test["id"].rpartition("::")[2]: test["outcome"] for test in tests}

    def junit_names(self, name, phase):
        tree = ElementTree.parse(self.artifact(name, f"junit-{phase}.xml"))
        return sorted(case.get("name") for case in tree.iter("testcase") if case.get("name"))
