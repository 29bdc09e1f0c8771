"""init, matrix, and what a run tells the CI provider."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from accelci.ci_providers import WITH_WORKFLOWS
from accelci.workflow import scaffold
from support.scratch import REPO, need


def matrix(scratch, provider="github"):
    return json.loads(scratch.accelci("matrix", "--format", provider).expect(0).stdout)


def test_the_originals_matrix(scratch):
    shutil.copy(REPO / "examples/jax-tpu-ci/accelci.toml", scratch.root)
    jobs = matrix(scratch)["include"]
    runners = {"v4-8": "linux-x86-ct4p-240-4tpu", "v5e-8": "linux-x86-ct5lp-224-8tpu"}
    assert [(job["name"], job["session"], job["tpu"], job["runs-on"]) for job in jobs] == [
        (f"TPU test (jaxlib={flavor}, {tpu})", f"tpu_tests-{flavor}", tpu, label)
        for tpu, label in runners.items()
        for flavor in ("pypi_latest", "nightly", "nightly+oldest_supported_libtpu")
    ]
    assert {(job["python"], job["container"].rpartition("/")[2]) for job in jobs} == {
        ("3.10", "ml-build:latest")
    }
    legs = matrix(scratch, "azure")
    assert all(re.fullmatch(r"[A-Za-z]\w{,99}", name) for name in legs)
    assert [leg["SESSION"] for leg in legs.values()] == [job["session"] for job in jobs]
    leg = {
        name: value for name, value in next(iter(legs.values())).items() if name != "ACCELCI_PYTHON"
    }
    scratch.accelci("test.tpu", **leg).expect(3, "asks for a v4-8")


def test_shards_exclusions_allowed_failures_and_cells(scratch):
    scratch.configure("""
        accelerators = ["cuda"]
        flavors.nightly.allow-failure = true
        matrix = { python = [3.10, "3.13"], exclude = [{ flavor = "nightly", python = 3.10 }] }
        runners = [
          { accelerator = "cuda", runs-on = "self-hosted, h100", shards = 2 },
          { cuda-builds = true, runs-on = "big" },
        ]
        cuda-build = { system = "cmake", check = ["*.so"], modes.static = [] }
    """)
    jobs = matrix(scratch)["include"]
    assert [job["name"] for job in jobs if "Python 3.13" not in job["name"]] == [
        "CUDA tests (pypi_latest, Python 3.10, 1/2)",
        "CUDA tests (pypi_latest, Python 3.10, 2/2)",
        "release/cudart-static",
        "debug/cudart-static",
    ]
    assert len({job["artifact"] for job in jobs}) == len(jobs) == 8
    assert [job["flavor"] for job in jobs if job["allow-failure"]] == ["nightly"] * 2
    assert jobs[0]["runs-on"] == ["self-hosted", "h100"]
    scratch.session("ci_matrix", GITHUB_OUTPUT=str(scratch.root / "out")).expect(0)
    assert json.loads((scratch.root / "out").read_text().removeprefix("matrix="))["include"] == jobs
    scratch.session("ci_matrix", TF_BUILD="True").expect(
        0, "setvariable variable=matrix;isOutput=true;]{"
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("matrix.flavors = ['nightyl']", "Did you mean 'nightly'"),
        ("matrix.exclude = [{ flavor = 'nightyl' }]", "Did you mean 'nightly'"),
        ("matrix.exclude = [{ tpu = 'v5e-8' }]", "no job"),
        ("matrix.flavors = []", "none of the flavors"),
        ("matrix.job-name = '{flavour}'", "Did you mean 'flavor'"),
        ("runners = [{ tpu = 'v4-7', runs-on = 'x' }]", "v4-8"),
        ("runners = [{ tpu = 'v4-8' }]", "runs-on: this key is required"),
        ("runners = [{ runs-on = 'x' }]", "give one of"),
    ],
)
def test_a_bad_matrix(scratch, config, message):
    scratch.configure(config)
    scratch.accelci("matrix").expect(2, message)


@pytest.mark.parametrize("provider", WITH_WORKFLOWS)
def test_init_overwrites_nothing(scratch, provider):
    (scratch.root / "noxfile.py").unlink()
    (scratch.root.parent / ".git").mkdir()
    pyproject = scratch.write("pyproject.toml", "[dependency-groups]\ntest = ['six']\n")
    before = pyproject.read_text(), (scratch.root / "tasks.py").read_text()
    scratch.accelci("init", "--format", provider).expect(0, "tasks.py exists", "import namespace")
    assert (pyproject.read_text(), (scratch.root / "tasks.py").read_text()) == before
    assert 'dependency-groups = ["test"]' in (scratch.root / "accelci.toml").read_text()
    assert f"accelci @ {REPO.as_uri()}" in (scratch.root / "noxfile.py").read_text()
    assert len(matrix(scratch)["include"]) == 2

    text = (scratch.root.parent / WITH_WORKFLOWS[provider].workflow_path).read_text()
    jobs = yaml.safe_load(text)["jobs"]
    for job in jobs.values() if provider == "github" else jobs:
        scripts = [step.get("run") or step.get("bash") or "" for step in job["steps"]]
        assert sum(" nox -s " in script for script in scripts) == 1
        assert not re.search(r"\$\{\{|\$\(|\bif\b", " ".join(scripts))
    assert '"my project/test-artifacts"' in text


def test_our_own_workflow_is_the_generated_one():
    generated = scaffold.workflow(WITH_WORKFLOWS["github"], "main", ".", "test-artifacts")
    assert (REPO / WITH_WORKFLOWS["github"].workflow_path).read_text() == generated


@pytest.mark.parametrize("linter", ["actionlint", "zizmor"])
def test_our_workflows_pass_the_linters(linter):
    argv = [Path(sys.executable).with_name("zizmor"), "--offline", "--persona=pedantic"]
    if linter == "actionlint":
        need(linter)
        argv = [linter]
    done = subprocess.run(
        [*argv, *REPO.glob(".github/workflows/*")], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def failing(scratch, jax_python):
    scratch.write(
        "tests/test_a.py",
        """
        import os, pytest
        def helper():
            raise ValueError("100% <b>|`x`\\n::error::x " + os.environ["MY_TOKEN"])
        @pytest.mark.parametrize("case", ["a,b;c"])
        def test_a(case): helper()
    """,
    )

    def run(**env):
        args = ("test.cpu", "--python", jax_python, "--workers", "1")
        return scratch.accelci(*args, MY_TOKEN="hunter2-hunter2", **env).expect(1)

    return run


def test_on_github(scratch, failing):
    summary = scratch.write("summary.md", "An earlier step.\n")
    env = {
        "GITHUB_RUN_ID": "7",
        "ACCELCI_ARTIFACT_NAME": "job",
        "GITHUB_STEP_SUMMARY": str(summary),
    }
    log = failing(GITHUB_ACTIONS="true", **env).stdout
    obeyed = re.sub(r"::stop-commands::(\w+)\n.*?\n::\1::\n", "", log, flags=re.S)
    commands = re.findall(r"^\s*::(\w+)", obeyed, re.M)
    assert commands == ["group", "endgroup", "error"]
    title = "tests/test_a.py%3A%3Atest_a[a%2Cb;c]"
    assert (
        f"::error file=tests/test_a.py,line=3,title={title}::ValueError: 100%25 <b>|`x`%0A" in log
    )
    text = summary.read_text()
    assert text.startswith("An earlier step.\n### cpu: failed")
    assert r"| ValueError: 100% &lt;b&gt;\|\`x\` |" in text
    assert "gh run download 7 --name job --dir test-artifacts/job-7 && accelci repro" in text
    assert "hunter2" not in text + "".join(
        f.read_text() for f in scratch.root.glob("test-artifacts/*/*")
    )


def test_on_azure(scratch, failing):
    log = failing(TF_BUILD="True").stdout
    assert "##vso[task.logissue type=error;sourcepath=tests/test_a.py;linenumber=3;]" in log
    assert f"##vso[task.uploadsummary]{scratch.artifact('cpu', 'summary.md')}" in log
    assert log.count("##[group]") == log.count("##[endgroup]") == 1


def test_a_job_without_its_tpu_still_writes_the_summary(scratch):
    summary = scratch.root / "summary.md"
    scratch.accelci("test.tpu", GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=str(summary)).expect(3)
    assert "No TPU was found" in summary.read_text()
