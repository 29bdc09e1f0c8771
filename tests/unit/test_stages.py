"""Runners that wait for each other, and that have services and secrets."""

import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from accelci import config
from accelci.ci_providers.azure import AzurePipelines
from accelci.config.ci import Runner, Workflow
from accelci.workflow import matrix, stages

WORKFLOW = ".github/workflows/accelci.yml"


@st.composite
def runner_lists(draw):
    """Draw shuffled runners. Each needs only runners with lower numbers, so there is no cycle."""
    runners = []
    for number in range(draw(st.integers(1, 6))):
        needs = draw(st.sets(st.sampled_from([r.runs_on for r in runners]))) if runners else ()
        kind = draw(st.sampled_from([{"tpu": "v5e-1"}, {"accelerator": "cpu"}]))
        secrets = draw(st.sampled_from([(), ("A",)]))
        runners.append(Runner(f"r{number}", needs=tuple(sorted(needs)), secrets=secrets, **kind))
    return tuple(draw(st.permutations(runners)))


@given(runner_lists(), st.booleans(), st.booleans())
def test_a_job_waits_for_what_it_needs_and_gets_only_its_own_secrets(runners, is_last, holds):
    flavors, workflow = {"f": config.Flavor()}, Workflow(hardware_last=is_last)
    settings = config.Settings(flavors=flavors, runners=runners, workflow=workflow)
    entries = matrix.entries(config.Project(None, settings, {}), {})
    due = stages.due(entries, settings, "push", holds)
    by_name = {runner.runs_on: runner for runner in runners}
    stage_of = {job.runs_on: stage for stage, jobs in due.by_stage for job in jobs}
    order = [stage.name for stage, _ in due.by_stage]

    def awaited(name):
        return {each for need in by_name[name].needs for each in (need, *awaited(need))}

    late = {name for name in by_name if any(by_name[n].tpu for n in (name, *awaited(name)))}
    assert sorted(job.runs_on for job in (*due.started, *due.held)) == sorted(by_name)
    assert {job.runs_on for job in due.held} == (late if holds else set())
    for name, stage in stage_of.items():
        before = awaited(name) | (by_name.keys() - late if is_last and name in late else set())
        assert {other for other in stage_of if stage_of[other].name in stage.needs} == before
        assert set(stage.needs) <= set(order[: order.index(stage.name)])
        assert tuple(stage.secrets) == by_name[name].secrets


def runners(*tables):
    return "runners = [" + ", ".join(f"{{ accelerator = 'cpu', {each} }}" for each in tables) + "]"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (["runs-on = 'small'", "runs-on = 'b', needs = ['smal']"], "Did you mean 'small'"),
        (["runs-on = 'a', needs = ['a']"], "no other runner is named 'a'"),
        (["runs-on = 'a', needs = ['b']", "runs-on = 'b', needs = ['a']"], "a needs b needs a"),
        (["runs-on = 'a', secrets = ['HF TOKEN']"], "the name of an environment variable"),
        (["runs-on = 'a', secrets = ['SESSION']"], "the workflow sets SESSION itself"),
        (["runs-on = 'a', secrets = ['A'], env.A = 'b'"], "would replace the secret A"),
        (["runs-on = 'a', services.db.ports = ['1']"], "image: this key is required"),
        (["runs-on = 'a', services.db.image = '${{secrets.A}}'"], "as an expression"),
    ],
)
def test_bad_runners(scratch, tables, message):
    scratch.configure(runners(*tables))
    scratch.accelci("init", "--update").expect(2, message)
    assert not (scratch.root / WORKFLOW).exists()


@pytest.mark.parametrize("table", ["env", "suites.s.env", "flavors.nightly.env"])
def test_no_placeholder_replaces_a_secret(scratch, table):
    scratch.configure(f"{table}.A = 'b'\n" + runners("runs-on = 'a', secrets = ['A']"))
    scratch.accelci("matrix").expect(2, "would replace the secret A of the runner a")


@pytest.mark.parametrize("provider", ["github", "azure"])
def test_a_services_text_stays_text(scratch, provider):
    service = (
        r"""image = 'a:1', options = "-e 'A: #b'\n@job@", env.NO = 'yes', volumes = ['a, b']"""
    )
    scratch.configure(runners(f"runs-on = 'x, y', services.on = {{ {service} }}, secrets = ['ON']"))
    scratch.accelci("init", "--update", "--format", provider).expect(0)
    wanted = {"image": "a:1", "options": "-e 'A: #b'\n@job@", "env": {"NO": "yes"}}
    wanted["volumes"] = ["a, b"]
    if provider == "github":
        job = yaml.safe_load((scratch.root / WORKFLOW).read_text())["jobs"]["runner_x_y"]
        assert job["services"] == {"on": wanted}
    else:
        pipeline = yaml.safe_load((scratch.root / "azure-pipelines.yml").read_text())
        (job,) = (job for job in pipeline["jobs"] if job["job"] == "runner_x_y")
        assert pipeline["resources"]["containers"] == [
            {"container": job["services"]["on"], **wanted}
        ]
    (secret,) = (step["env"]["ON"] for step in job["steps"] if "ON" in step.get("env", ()))
    assert secret == {"github": "${{ secrets.ON }}", "azure": "$(ON)"}[provider]


def test_the_users_steps_follow_a_runner_into_its_own_stage_and_are_never_dropped(scratch):
    scratch.configure(runners("runs-on = 'a'"))
    scratch.accelci("init", "--update").expect(0)
    path, place = scratch.root / WORKFLOW, "after each {} job's session.\n"
    step = "      - run: upload\n"
    path.write_text(path.read_text().replace(place.format("test"), place.format("test") + step))
    scratch.configure(runners("runs-on = 'a', secrets = ['A']"))
    scratch.session("ci_report", GITHUB_ACTIONS="true").expect(1, "is out of date")
    scratch.accelci("init", "--update").expect(0)
    assert place.format("runner_a") + step in (text := path.read_text())
    scratch.configure(runners("runs-on = 'b', secrets = ['A']"))
    scratch.accelci("init", "--update").expect(1, "no longer has the place", "--force")
    assert path.read_text() == text


def test_a_named_secret_is_hidden_whatever_its_name_and_missed_if_absent(scratch):
    scratch.configure(runners("runs-on = 'a', flavors = ['nightly'], secrets = ['JAX_LICENCE']"))
    scratch.write("test_a.py", "import os\ndef test_a(): raise OSError(os.environ['JAX_LICENCE'])")
    job = {"ACCELCI_JOB": "cpu_tests-nightly"}
    scratch.accelci("test.cpu", "--workers=1", JAX_LICENCE="/x7-hunter2", **job).expect(1)
    for path in scratch.root.glob("test-artifacts/cpu/*"):
        assert "hunter2" not in path.read_text(), path
    scratch.accelci("test.cpu", "--dry-run", **job).expect(0, "not given the secret JAX_LICENCE")
    scratch.accelci("test.cpu", "--dry-run", JAX_LICENCE="", **job).expect(0, "is empty")


def test_no_secret_may_be_named_like_a_variable_of_azures_matrix(scratch):
    scratch.configure(runners("runs-on = 'a', secrets = ['pool']"))
    scratch.accelci("init", "--format=azure").expect(2, "the workflow sets pool itself")
    legs = json.loads(scratch.accelci("matrix", "--format=azure").expect(0).stdout)
    names = {name for leg in legs.values() for name in leg}
    assert names
    assert all(re.fullmatch(AzurePipelines.matrix_variables, name) for name in names)
