"""act executes the GitHub workflow that `init` writes."""

import json
import re
import shutil

import pytest
import yaml

from support import real, sysfs, toy_chip, toy_jax, wheels
from support.act import WORKFLOW, Act
from support.pythons import QUICK_ML_DTYPES
from support.scratch import REPO

pytestmark = pytest.mark.slow

SIMULATED, ON_CHIPS = "tpu_tests-pypi_latest-simulated-v5e-1", "tpu_tests-toy-v5e-1"
PULL_REQUEST = {"pull_request": {"head": {"ref": "change"}, "base": {"ref": "main"}, "labels": []}}


@pytest.fixture
def act(scratch, tmp_path):
    """Set up act. The hardware job's JAX only claims a TPU, and the simulated job's is real."""
    real.need_x86_linux()
    sysfs.add_tpu(tmp_path / "sysroot", "v5e", 1)
    scratch.env["ACCELCI_SYSROOT"] = str(tmp_path / "sysroot")
    for name in ("jax", "jaxlib", "libtpu"):
        wheels.tiny(
            scratch.root / "toy", name, "1", ["libtpu; extra == 'tpu'"], body=toy_jax.WITH_TPU
        )
    scratch.configure("""
        flavors.toy = { wheels = "toy" }
        [[runners]]
        simulate = "v5e-1"
        runs-on = "ubuntu-latest"
        flavors = ["pypi_latest"]
        [[runners]]
        tpu = "v5e-1"
        runs-on = "chips"
        flavors = ["toy"]
        env.ON_CHIPS = "yes"
    """)
    (scratch.root / "noxfile.py").unlink()
    scratch.git("init", "--quiet", "--initial-branch=main")
    scratch.accelci("init").expect(0)
    return Act(scratch, tmp_path / "act")


def change_test(scratch, program):
    scratch.write(
        "test_a.py",
        f"""
        import os, jax
        def test_a():
            if "ON_CHIPS" not in os.environ:
                {program}
        """,
    )
    scratch.commit()


@pytest.mark.parametrize("has_libtpu", [False, pytest.param(True, marks=pytest.mark.libtpu)])
def test_a_job_that_never_uploads_and_then_a_green_pull_request(scratch, act, has_libtpu):
    change_test(scratch, "jax.numpy.ones((2048, 1024), 'bfloat16')")
    result = act.run("push", lost=f"{ON_CHIPS}-attempt1")
    result.expect(1, "tpu_tests-toy: passed on TPU v5e-1", f"did not upload {ON_CHIPS}.")
    assert result.text.index("passed on SIMULATED") < result.text.index("tpu_tests-toy on TPU")
    caches = act.stored("caches")
    assert f"accelci-{SIMULATED}" in [name.partition("-on-")[0] for name in caches]

    change_test(scratch, "jax.numpy.ones((2048, 1024), 'float32')")
    result = act.run("pull_request", PULL_REQUEST, attempt=2)
    result.expect(0, "Every job has passed (2)")
    source = "libtpu" if has_libtpu else "program"
    result.expect(0, "Cost against the default branch", f"| HBM | {source} | 4 MiB | 8 MiB")
    if not has_libtpu:
        result.expect(0, "simulated v5e-1 (lowering level)", "No libtpu, as")
    assert act.stored("artifacts") == [
        f"{SIMULATED}-attempt1",
        f"{SIMULATED}-attempt2",
        f"{ON_CHIPS}-attempt2",
    ]
    assert act.stored("caches") == caches


@pytest.mark.parametrize("has_libtpu", [False, pytest.param(True, marks=pytest.mark.libtpu)])
def test_a_red_simulated_job_starts_no_hardware_job(scratch, act, has_libtpu):
    change_test(scratch, "jax.numpy.linalg.eig(jax.numpy.eye(2))")
    result = act.run("pull_request", PULL_REQUEST)
    result.expect(1, "rejects eig", "not started, since hardware waits")
    assert "has no record of such a job" in result.text
    assert act.stored("artifacts") == [f"{SIMULATED}-attempt1"]
    assert re.search(rf"gh run download \S+ --name {SIMULATED}-attempt1 ", result.text)
    assert [name.partition("-on-")[0] for name in act.stored("caches")] == [f"accelci-{SIMULATED}"]


def test_the_chips_get_only_the_tests_that_a_pull_request_changes(scratch, tmp_path):
    real.need_x86_linux()
    toy_chip.add_to(scratch, 1)
    # The toy chip needs no libtpu. This empty wheel only keeps the index from being asked for one.
    empty = "def get_library_path(): pass\ndef configure_library_path(): pass"
    wheels.tiny(scratch.root / "toy", "libtpu", "1", body=empty)
    wheels.tiny(scratch.root / "toy", "other", "1")  # The simulated job must find a wheel too.
    scratch.configure(f"""
        dependencies = ["{QUICK_ML_DTYPES}"]
        flavors.toy = {{ jax = "0.10.2", wheels = "toy" }}
        matrix.flavors = ["toy"]
        runners = [
            {{ simulate = "v5e-1", runs-on = "ubuntu-latest" }},
            {{ tpu = "v5e-1", runs-on = "chips", only-changed = true }},
        ]
    """)
    scratch.write("model.py", "def double(x): return x * 2\ndef halve(x): return x / 2")
    scratch.write(
        "test_model.py",
        """
        import jax.numpy as jnp, model
        def test_double(): assert model.double(jnp.ones(2)).min() == 2
        def test_halve(): assert model.halve(jnp.ones(2)).min() == 0.5
        """,
    )
    (scratch.root / "noxfile.py").unlink()
    scratch.git("init", "--quiet", "--initial-branch=main")
    scratch.accelci("init").expect(0)
    scratch.commit()
    act, base = Act(scratch, tmp_path / "act"), scratch.git("rev-parse", "HEAD").strip()
    act.run("push").expect(0, "Every job has passed (2)")
    event = {"pull_request": PULL_REQUEST["pull_request"] | {"base": {"ref": "main", "sha": base}}}

    for name in ("model.py", "test_model.py"):
        scratch.write(name, f"# A comment.\n{(scratch.root / name).read_text()}")
    scratch.commit()
    openings = toy_chip.openers(scratch)
    result = act.run("pull_request", event)
    result.expect(0, "Every job has passed (1) or has only unchanged tests (1)", "2 unchanged")
    result.expect(0, f"Left out as unchanged since {base[:12]}: 2 tests. That saved 0.0 chip")
    assert act.stored("artifacts") == [
        "tpu_tests-toy-simulated-v5e-1-attempt1",
        "unchanged-attempt1",
    ]
    assert openings
    assert toy_chip.openers(scratch) == openings
    scratch.accelci("repro", act.store / "artifacts/unchanged-attempt1").expect(0, "2 passed")

    scratch.write("model.py", "def double(x): return x + x\ndef halve(x): return x / 2")
    scratch.commit()
    result = act.run("pull_request", event).expect(0, "Every job has passed (2)")
    result.expect(0, "1 to run, such as test_model.py::test_double", "1 passed, 1 unchanged")
    artifact = act.store / f"artifacts/{ON_CHIPS}-attempt1"
    assert 'type="accelci.unchanged"' in next(artifact.rglob("junit-single.xml")).read_text()
    scratch.accelci("repro", artifact).expect(0, "Tests: 1 passed\n")


def labelled(added, *others):
    pull_request = PULL_REQUEST["pull_request"] | {
        "labels": [{"name": n} for n in (added, *others)]
    }
    return {"action": "labeled", "label": {"name": added}, "pull_request": pull_request}


def test_one_runner_waits_for_another_and_only_its_label_starts_them(scratch, act, github):
    runner = "[[runners]]\ntpu = 'v5e-1'\nruns-on = 'chips'\n"
    scratch.configure(
        "flavors.toy.wheels = 'toy'\nmatrix.flavors = ['toy']\n"
        'workflow.hardware-label = "it\'s go"\n'
        f"{runner}name = 'large'\nneeds = ['small']\nenv.WANTED = 'nothing'\n"
        f"{runner}name = 'small'\nsecrets = ['MODELS']\nenv.WANTED = 'sesame'\n"
    )
    scratch.accelci("init", "--update").expect(0)
    test = "def test_a(): assert os.getenv('MODELS', 'nothing') == os.environ['WANTED']"
    scratch.write("test_a.py", f"import os\n{test}")
    scratch.commit()
    go = labelled("It's go")
    result = act.run("pull_request", go, secrets=["MODELS=wrong"])
    result.expect(1, "not started, since runner_large waits for runner_small")
    assert act.stored("artifacts") == [f"{ON_CHIPS}-2-attempt1"]
    act.run("pull_request", go, secrets=["MODELS=sesame"]).expect(0, "Every job has passed (2)")

    for conclusion, code in (("failure", 1), ("success", 0)):
        url = github.add(conclusion)["html_url"]
        result = act.run("pull_request", labelled("bug", "it's go"), GITHUB_API_URL=github.url)
        result.expect(code, url)
        assert act.stored("artifacts") == []


def test_a_run_for_another_label_cancels_nothing(scratch, act):
    # act ignores `concurrency`, so an added step prints the values of its expressions.
    scratch.configure("workflow.hardware-label = 'ready'")
    scratch.accelci("init", "--update").expect(0)
    generated = yaml.safe_load((scratch.root / WORKFLOW).read_text())
    group, cancels = generated["concurrency"].values()
    step = {
        "run": 'echo "<$A|$B|$C>"',
        "env": {"A": group, "B": cancels, "C": generated["run-name"]},
    }
    job = {"runs-on": "ubuntu-latest", "steps": [step]}
    scratch.write("echo.yml", json.dumps({"name": "a", "on": "pull_request", "jobs": {"a": job}}))
    scratch.commit()
    pushed, ready, other = (
        re.findall(r"<(.*)\|(.*)\|(.*)>$", result.expect(0).stdout, re.M)[-1]
        for payload in (PULL_REQUEST, labelled("ready"), labelled("bug", "ready"))
        for result in [act.run("pull_request", payload, workflow="echo.yml")]
    )
    assert pushed == ready
    assert pushed[1:] == ("true", "")
    assert other[0] != pushed[0]
    assert other[1:] == ("false", "Another label was added")


def test_the_released_workflow_runs_unchanged(scratch, act):
    shutil.copy(REPO / "tests/released/workflows/github.yml", scratch.root / WORKFLOW)
    scratch.configure("""
        flavors.toy.wheels = "toy"
        runners = [{ tpu = "v5e-1", runs-on = "chips", flavors = ["toy"], shards = 2 }]
    """)
    scratch.write("test_a.py", "def test_a(): pass\ndef test_b(): pass")
    scratch.commit()
    act.run("push").expect(0, "Every job has passed (2)")
