"""The steps of a workflow with `only-changed`, each through its real session.

The hardware's JAX only says that it has a TPU, and the simulated jobs' records are made up.
test_generated_workflow.py runs the whole with a real JAX.
"""

import json
import shutil

import pytest
import yaml

from accelci.records import model, storage
from accelci.records.model import PhaseResult, Record, RunStatus
from accelci_pytest.protocol import Outcome, PhaseName
from support import real, sysfs, toy_jax, wheels
from support.workflows import lint

TWIN, SHARDS = "tpu_tests-toy-simulated-v5e-4", [f"tpu_tests-toy-v5e-4-{n}_2" for n in (1, 2)]
JOBS = " ".join([TWIN, *SHARDS])
CONFIG = """
flavors.toy.wheels = "toy"
matrix.flavors = ["toy"]
runners = [
    { simulate = "v5e-4", runs-on = "ubuntu-latest" },
    { tpu = "v5e-4", runs-on = "chips", shards = 2, only-changed = true },
]
"""
TESTS = """
import pytest
def test_a(): pass
def test_b(): pass
@pytest.mark.xdist_group("pair")
def test_first(): pass
@pytest.mark.xdist_group("pair")
def test_second(): pass
@pytest.mark.multiaccelerator
def test_on_all(): pass
"""
NAMES = ("a", "b", "first", "second", "on_all")


class Workflow:
    """A workflow's jobs, which share the folder `records` in place of their artifacts."""

    def __init__(self, scratch):
        self.scratch, self.records = scratch, scratch.root.parent / "records"
        self.evidence, self.drafts = self.records.with_name("evidence"), self.records / "unchanged"

    def begin(self, event, **fingerprints):
        self.scratch.commit()
        self.commit = self.scratch.git("rev-parse", "HEAD").strip()
        self.env = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": event}
        self.simulate(**fingerprints)

    def simulate(self, **fingerprints):
        tests = [
            model.TestResult(f"test_a.py::test_{name}", Outcome.PASSED, fingerprint=fingerprint)
            for name, fingerprint in (dict.fromkeys(NAMES, "same") | fingerprints).items()
        ]
        record = Record("tpu_tests-toy", "tpu", "toy", status=RunStatus.PASSED, simulated=True)
        record.commit, record.job = self.commit, TWIN
        record.phases = [PhaseResult(PhaseName.SINGLE, collected=len(tests), tests=tests)]
        storage.write(record, self.records / TWIN)

    def choose(self):
        """Return the log, and whether the hardware job starts."""
        for folder in (self.drafts, *(self.records / shard for shard in SHARDS)):
            shutil.rmtree(folder, ignore_errors=True)
        (outputs := self.records.with_name("outputs")).write_text("")
        options = ("--jobs", JOBS, "--base", self.evidence, "--output", self.drafts)
        result = self.scratch.session(
            "ci_changes", self.records, *options, GITHUB_OUTPUT=str(outputs), **self.env
        )
        return result.expect(0).text, "hardware=" in outputs.read_text()

    def run_shard(self, number, **env):
        env |= {"ACCELCI_JOB": SHARDS[number], "ACCELCI_SHARD": f"{number + 1}/2"}
        env |= {"ACCELCI_ARTIFACTS": str(self.records / SHARDS[number]), "ACCELCI_TPU": "v5e-4"}
        env |= {"ACCELCI_UNCHANGED": str(self.drafts), "ACCELCI_TPU_WORKERS": "1", **self.env}
        return self.scratch.session("tpu_tests-toy", **env).expect(0)

    def report(self):
        options = ("--jobs", JOBS, "--evidence", self.evidence)
        return self.scratch.session("ci_report", self.records, *options, **self.env)

    def edit_evidence(self, edit):
        for shard in SHARDS:
            (record,) = storage.read_all(self.evidence / shard)
            for test in record.tests:
                edit(test)
            storage.write(record, self.evidence / shard)


@pytest.fixture
def workflow(scratch):
    real.need_x86_linux()
    sysfs.add_tpu(scratch.root.parent / "sysroot", "v5e", 4)
    scratch.env["ACCELCI_SYSROOT"] = str(scratch.root.parent / "sysroot")
    scratch.env["TOY_CHIPS"] = "0,1,2,3"
    for name in ("jax", "jaxlib", "libtpu"):
        needs = ["libtpu; extra == 'tpu'"]
        wheels.tiny(scratch.root / "toy", name, "1", needs, body=toy_jax.WITH_TPU)
    scratch.configure(CONFIG)
    scratch.write("test_a.py", TESTS)
    return Workflow(scratch)


@pytest.mark.slow
def test_tests_are_left_out_only_on_evidence(scratch, workflow):
    workflow.begin("push")
    base = workflow.commit
    assert workflow.choose()[1]
    for shard in range(2):
        workflow.run_shard(shard)
    workflow.report().expect(0)
    workflow.edit_evidence(lambda test: setattr(test, "seconds", 30))

    workflow.begin("pull_request", b="other", second=None)
    assert "2 to run, such as test_a.py::test_b, and 3 unchanged" in workflow.choose()[0]
    for shard in range(2):
        workflow.run_shard(shard)
    tests = [test for record in storage.read_all(workflow.records) for test in record.tests]
    unchanged = sorted(test.id for test in tests if test.outcome is Outcome.UNCHANGED)
    assert unchanged == ["test_a.py::test_a", "test_a.py::test_on_all"]
    # The multi-device test has held four chips.
    workflow.report().expect(0, f"since {base[:12]}: 2 tests. That saved 2.5 chip minutes")
    scratch.accelci("repro", workflow.records / SHARDS[0], "--trust").expect(0)
    workflow.simulate(a="other", b="other", second=None)
    workflow.report().expect(1, "left out test_a.py::test_a, which does not have the fingerprint")
    result = workflow.run_shard(0, JAX_ENABLE_X64="1")
    result.expect(0, "Every test runs, since the value of $JAX_ENABLE_X64 differs")
    assert "Left out" not in result.text
    workflow.simulate(b="other", second=None)
    workflow.report().expect(0)

    workflow.simulate()
    assert not workflow.choose()[1]
    workflow.report().expect(
        0, "has only unchanged tests (2)", "not started (unchanged)", "4.0 chip"
    )
    workflow.simulate(new="new")
    workflow.report().expect(1, "nothing shows that test_a.py::test_new is unchanged")
    workflow.simulate()

    def starts_since(reason):
        log, starts = workflow.choose()
        assert starts
        assert reason in log

    wheel = wheels.tiny(scratch.root / "toy", "another", "1")
    starts_since("its lock is not the base's")
    wheel.unlink()
    for old, new in (('"chips"', '"other-chips"'), ("runs-on", "env.SIZE = '2', runs-on")):
        scratch.configure(CONFIG.replace(old, new))
        starts_since("its runner's config is not the base's")
    scratch.configure(CONFIG)
    workflow.edit_evidence(lambda test: setattr(test, "outcome", Outcome.FLAKY))
    starts_since("5 to run")
    workflow.edit_evidence(lambda test: setattr(test, "outcome", Outcome.PASSED))
    assert not workflow.choose()[1]
    for path in workflow.drafts.rglob("run.json"):
        path.write_text(path.read_text().replace(base, "0" * 40))
    workflow.report().expect(1, "left tests out for 000000000000, not the base")
    workflow.env["GITHUB_EVENT_NAME"] = "schedule"
    workflow.report().expect(1, "which needs only-changed and a pull request")
    starts_since("no pull request")
    scratch.commit()  # The default branch moves on without a run.
    workflow.begin("pull_request")
    starts_since("there is no record of it and its twin at the base")


def test_the_workflows_are_valid_and_need_a_twin(scratch):
    large = "{ tpu = 'v5e-8', runs-on = 'large', needs = ['chips'] },\n]"
    scratch.configure(CONFIG.replace(",\n]", f",\n{large}"))
    for provider in ("github", "azure"):
        scratch.accelci("init", "--update", "--format", provider).expect(0)
    path = scratch.root / ".github/workflows/accelci.yml"
    lint("zizmor", path)
    jobs = yaml.safe_load(path.read_text())["jobs"]
    assert jobs["changes"]["needs"] == ["matrix", "test"]
    assert "needs.changes.outputs.runner_chips == ''" in jobs["runner_large"]["if"]
    assert "needs.changes.result == 'success'" in jobs["runner_large"]["if"]
    pipeline = yaml.safe_load((scratch.root / "azure-pipelines.yml").read_text())
    by_name = {job["job"]: job for job in pipeline["jobs"]}
    assert {name: job.get("dependsOn") for name, job in by_name.items()} == {
        name: job.get("needs") for name, job in jobs.items()
    }
    assert "changes.outputs['list.runner_chips']" in json.dumps(by_name["runner_chips"]["strategy"])

    for old, new, message in (
        ('simulate = "v5e-4"', 'simulate = "v6e-4"', 'Add a runner with simulate = "v5e-4"'),
        ("shards = 2", "env.SIZE = 'large'", "the same flavors, suites, env and pytest-args"),
        ("shards = 2", "when = ['pull-request']", "and for pushes or schedules"),
        ("matrix", "workflow.hardware-last = false\nmatrix", "Remove workflow.hardware-last"),
        ('"ubuntu-latest"', '"a", only-changed = true', 'is for a runner with tpu = "TYPE"'),
    ):
        scratch.configure(CONFIG.replace(old, new))
        scratch.accelci("matrix").expect(2, message)
    lint("actionlint", path)
