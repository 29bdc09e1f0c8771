"""init, matrix, and what a run tells the CI provider."""

import json
import re

import pytest
import yaml

from accelci import config
from accelci.ci_providers import WITH_WORKFLOWS
from accelci.workflow import workflow_file
from support.scratch import REPO
from support.workflows import jobs_of, lint, matrix


def outputs(scratch, labels=(), event="pull_request"):
    payload = {"pull_request": {"labels": [{"name": label} for label in labels]}}
    path = scratch.write("outputs", "")
    scratch.session(
        "ci_matrix",
        GITHUB_ACTIONS="true",
        GITHUB_OUTPUT=str(path),
        GITHUB_EVENT_NAME=event,
        GITHUB_EVENT_PATH=str(scratch.write("event.json", json.dumps(payload))),
    ).expect(0)
    found = dict(line.split("=", 1) for line in path.read_text().splitlines())
    stages = {name: json.loads(found[name]) for name in found.keys() - {"day", "jobs"}}
    return {name: [job["runs-on"] for job in jobs["include"]] for name, jobs in stages.items()}


def test_hardware_comes_last_or_waits_for_a_label(scratch):
    runners = """
        matrix.flavors = ["pypi_latest"]
        runners = [{ tpu = "v4-8", runs-on = "chip" }, { accelerator = "cpu", runs-on = "cpu" }]
    """
    staged = {"test": ["cpu"], "hardware": ["chip"], "matrix": ["cpu", "chip"]}
    scratch.configure(runners + "workflow.hardware-last = false")
    assert outputs(scratch) == {"test": ["chip", "cpu"], "matrix": ["chip", "cpu"]}
    scratch.configure(runners + "workflow.hardware-label = 'ready'")
    assert outputs(scratch, ["bug"]) == {"test": ["cpu"], "matrix": ["cpu"]}
    assert outputs(scratch, ["bug", "Ready"]) == outputs(scratch, event="push") == staged
    scratch.accelci("init", "--update").expect(0)
    assert "labeled" in (scratch.root / ".github/workflows/accelci.yml").read_text()
    scratch.accelci("init", "--update", "--format=azure").expect(2, "labels")


def test_container_options_and_the_share_of_the_cache(scratch):
    scratch.configure("""
        workflow.cache-mib = 400
        [[runners]]
        tpu = "v4-8"
        runs-on = "vm"
        container = "ubuntu:24.04"
        container-options = '--privileged -e "A=b: c"'
    """)
    wanted = {"image": "ubuntu:24.04", "options": '--privileged -e "A=b: c"'}
    assert jobs_of(scratch, "push", "container", "cache-mib") == [(wanted, 100)] * 4
    scratch.accelci("init", "--format=azure").expect(0)
    pipeline = yaml.safe_load((scratch.root / "azure-pipelines.yml").read_text())
    (alias,) = {leg["CONTAINER"] for leg in matrix(scratch, "azure").values()}
    assert pipeline["resources"]["containers"] == [{"container": alias, **wanted}]
    for job in pipeline["jobs"][1:3]:
        text = json.dumps(job["steps"])
        assert text.index("mkdir -p") < text.index("Cache@2")
        assert "attempt$(System.JobAttempt)" in job["steps"][-1]["artifact"]


def test_an_update_keeps_the_users_steps_and_asks_before_it_loses_an_edit(scratch):
    scratch.accelci("init").expect(0)
    path, place = scratch.root / ".github/workflows/accelci.yml", "after each test job's session.\n"
    own = place + "      - run: upload-coverage '@branch@ \\1'\n"
    path.write_bytes(path.read_text().replace(place, own).replace("\n", "\r\n").encode())
    scratch.accelci("init", "--update").expect(0, "is up to date")
    scratch.configure("workflow.schedule = '5 1 * * 0'")
    scratch.session("ci_matrix").expect(0, "Run `accelci init --update`")
    scratch.accelci("init", "--update").expect(0, '-    - cron: "17 3', '+    - cron: "5 1 * * 0"')
    assert own in path.read_text()

    generated = path.read_text()
    path.write_text(edited := generated.replace('["main"]', '["main", "mine"]'))
    scratch.accelci("init", "--update").expect(1, '-    branches: ["main", "mine"]', "--force")
    assert path.read_text() == edited
    scratch.accelci("init", "--update", "--force").expect(0)
    assert path.read_text() == generated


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
        "release/cudart-static",
        "debug/cudart-static",
        "CUDA tests (pypi_latest, Python 3.10, 1/2)",
        "CUDA tests (pypi_latest, Python 3.10, 2/2)",
    ]
    assert len({job["artifact"] for job in jobs}) == len(jobs) == 8
    assert [job["flavor"] for job in jobs if job["allow-failure"]] == ["nightly"] * 2
    assert jobs[-1]["runs-on"] == ["self-hosted", "h100"]
    scratch.session("ci_matrix", GITHUB_OUTPUT=str(scratch.root / "out")).expect(0)
    assert f"matrix={json.dumps({'include': jobs})}\n" in (scratch.root / "out").read_text()
    scratch.session("ci_matrix", TF_BUILD="True").expect(
        0, "setvariable variable=matrix;isOutput=true;]{"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("matrix.flavors = ['nightyl']", "Did you mean 'nightly'"),
        ("matrix.exclude = [{ flavor = 'nightyl' }]", "Did you mean 'nightly'"),
        ("matrix.exclude = [{ tpu = 'v5e-8' }]", "no job"),
        ("matrix.flavors = []", "none of the flavors"),
        ("matrix.job-name = '{flavour}'", "Did you mean 'flavor'"),
        ("runners = [{ tpu = 'v4-7', runs-on = 'x' }]", "v4-8"),
        ("runners = [{ tpu = 'v4-8' }]", "runs-on: this key is required"),
        ("runners = [{ runs-on = 'x' }]", "give one of"),
        ("runners = [{ tpu = 'v4-8', runs-on = 'x', container-options = '-t' }]", "needs a `cont"),
        ("suites.a.when = ['pull_request']", "Did you mean 'pull-request'"),
        ("suites.a.when = []", "at least one event"),
        ("suites.long = {}\nmatrix.suites = ['lung']", "Did you mean 'long'"),
        ("workflow.schedule = 'nightly'", "a cron time"),
    ],
)
def test_a_bad_matrix(scratch, settings, message):
    scratch.configure(settings)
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
    assert jobs_of(scratch, "schedule", "flavor") == [("pypi_latest",), ("nightly",)]
    assert jobs_of(scratch, "pull-request", "flavor") == [("pypi_latest",)]

    text = (scratch.root.parent / WITH_WORKFLOWS[provider].workflow_path).read_text()
    jobs = yaml.safe_load(text)["jobs"]
    for job in jobs.values() if provider == "github" else jobs:
        scripts = [step.get("run") or step.get("bash") or "" for step in job["steps"]]
        assert sum(" nox -s " in script for script in scripts) == 1
        assert not re.search(r"\$\{\{|\$\(|\bif\b", " ".join(scripts))
    assert '"my project/test-artifacts"' in text
    assert 'cron: "17 3 * * *"' in text


def test_our_own_workflow_is_the_generated_one():
    ours = (REPO / WITH_WORKFLOWS["github"].workflow_path).read_text()
    assert ours == workflow_file.generate(config.load(REPO, {}), WITH_WORKFLOWS["github"], ours)


@pytest.mark.parametrize("linter", ["actionlint", "zizmor"])
def test_our_workflows_pass_the_linters(linter):
    lint(linter, *REPO.glob(".github/workflows/*"))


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
