"""The configs in examples/ meet the needs of the projects that they are named for."""

import re
import shutil

import pytest
import yaml

from support import toy_chip
from support.act import WORKFLOW
from support.scratch import REPO
from support.workflows import jobs_of, lint, matrix


def test_jaxs_matrix(scratch):
    shutil.copy(REPO / "examples/jax-tpu-ci/accelci.toml", scratch.root)
    assert jobs_of(scratch, "schedule", "name", "runs-on") == [
        ("TPU test (full, v7x-8, Python 3.12)", "linux-x86-tpu7x-224-4tpu"),
        ("TPU test (full, v6e-8, Python 3.13)", "linux-x86-ct6e-180-8tpu"),
        ("TPU test (full, v5e-8, Python 3.14)", "linux-x86-ct5lp-224-8tpu"),
    ]
    legs = matrix(scratch, "azure")
    assert all(re.fullmatch(r"[A-Za-z]\w{,99}", name) for name in legs)
    assert [leg["SESSION"] for leg in legs.values()] == ["tpu_tests-nightly"] * 6
    leg = next(iter(legs.values())) | {"ACCELCI_PYTHON": ""}
    scratch.accelci("test.tpu", **leg).expect(3, "asks for a v7x-8")


def test_tokamaxs_needs(scratch, stable):
    shutil.copy(REPO / "examples/tokamax-ci/accelci.toml", scratch.root)
    keys = ("accelerator", "suite", "timeout-minutes")
    on_chips = [("tpu", "short", 300), ("cuda", "short", 300)]
    assert jobs_of(scratch, "pull-request", *keys) == [("tpu", "short", 180)] * 4 + on_chips
    assert jobs_of(scratch, "schedule", *keys) == [("tpu", "long", 600), ("cuda", "long", 600)]

    extras = "test = ['six'], tpu = ['for-tpu'], cuda = ['for-cuda']"
    scratch.write(
        "pyproject.toml", f"[project]\nname = 'k'\noptional-dependencies = {{ {extras} }}"
    )
    for accelerator in ("tpu", "cuda"):
        stable.add(f"for-{accelerator}", "1", uploaded="2025-01-01")
    for accelerator in ("tpu", "cuda"):
        scratch.accelci("lock", "--accelerator", accelerator, "--output", "lock").expect(0)
        locked = re.findall(r"^(six|for-\w+)==", (scratch.root / "lock").read_text(), re.M)
        assert locked == [f"for-{accelerator}", "six"]

    scratch.write("tokamax/a_test.py", "")
    (job,), *_ = jobs_of(scratch, "push", "artifact")
    for variable in ("ACCELCI_JOB", "ACCELCI_ARTIFACT_NAME"):  # A workflow of 0.1.0 has the second.
        scratch.accelci("test.tpu", "--dry-run", **{variable: job}).expect(0, "'not long' -k tpu")
    scratch.accelci("test.tpu", ACCELCI_JOB=job + "x").expect(2, f"Did you mean '{job}'")


def test_numpyros_needs(scratch):
    shutil.copy(REPO / "examples/numpyro-ci/accelci.toml", scratch.root)
    suites = ["all", "x64", "tracer-leaks", "custom-prng"]
    assert jobs_of(scratch, "push", "session", "suite") == [
        ("cpu_tests-pypi_latest", suite) for suite in suites
    ]
    scratch.write("test/test_other.py", "def test_x64(): pass")
    scratch.write(
        "test/infer/test_mcmc.py",
        """
        import os
        def test_x64(): assert os.environ["JAX_ENABLE_X64"] == "0"
        def test_plain(): pass
        """,
    )
    scratch.accelci("test.cpu", "--suite", "x64", "--workers=1").expect(
        1, "cpu (suite x64): failed"
    )
    assert scratch.outcomes("cpu-x64") == {"test_x64": "failed"}
    scratch.accelci("repro", "test-artifacts/cpu-x64").expect(1, "assert '1' == '0'")
    scratch.accelci("test.cpu", "--suite", "x46").expect(2, "Did you mean 'x64'")
    scratch.session("cpu_tests-pypi_latest", "--suite=x64", "--dry-run").expect(
        0, ".nox/cpu_tests-pypi_latest/bin/python", "JAX_ENABLE_X64=1"
    )


def generated(scratch, example):
    shutil.copy(REPO / f"examples/{example}/accelci.toml", scratch.root)
    scratch.accelci("init", "--update").expect(0)
    return yaml.safe_load((scratch.root / WORKFLOW).read_text())["jobs"]


def secrets_of(job):
    return re.findall(r"secrets\.(\w+)", str(job))


def test_maxtexts_needs(scratch, stable):
    jobs = generated(scratch, "maxtext-ci")
    assert list(jobs["runner_pathways"]["services"]) == ["manager", "worker", "proxy"]
    assert [name for name, job in jobs.items() if "services" in job] == ["runner_pathways"]
    assert {name: secrets_of(job) for name, job in jobs.items() if secrets_of(job)} == {
        "runner_plain": ["HF_TOKEN"],
        "runner_pathways": ["HF_TOKEN"],
    }
    container = {"image": "python:3.12-slim", "options": "--init --privileged"}
    assert jobs_of(scratch, "push", "flavor", "container") == [("lowest", container)] * 2

    for version in "123":
        stable.add("direct", version, ["indirect>=2"], uploaded="2025-01-01")
        stable.add("indirect", version, uploaded="2025-01-01")
    extras = "optional-dependencies.tpu = ['jax[tpu]>=0.8', 'direct>=2']"
    scratch.write("pyproject.toml", f"[project]\nname = 'maxtext'\n{extras}")
    scratch.accelci("lock", "--flavor", "lowest", "--output", "lock").expect(0)
    locked = re.findall(r"^(?:jax|\w*direct)==\S+", (scratch.root / "lock").read_text(), re.M)
    assert locked == ["direct==2", "indirect==2", "jax==0.8.0"]


def test_sglang_jaxs_needs(scratch, stable):
    jobs = generated(scratch, "sglang-jax-ci")
    assert jobs["runner_one_chip"]["needs"] == ["matrix", "test"]
    assert jobs["runner_four_chips"]["needs"] == ["matrix", "test", "runner_one_chip"]
    assert jobs_of(scratch, "push", "tpu", "suite") == [
        ("", "unit"),
        *[("v6e-1", "unit")] * 2,
        *[("v6e-1", "server")] * 2,
        ("v6e-4", "server"),
    ]
    package = "[project]\nname = 'sglang-jax'\noptional-dependencies.tpu = ['jax[tpu]==0.8.0']"
    scratch.write("python/pyproject.toml", package)
    scratch.accelci("lock", "--output", "lock").expect(0)
    assert "jax==0.8.0" in (scratch.root / "lock").read_text()


@pytest.mark.slow
def test_sglang_jaxs_servers_get_their_chips(scratch, jax_python):
    shutil.copy(REPO / "examples/sglang-jax-ci/accelci.toml", scratch.root)
    toy_chip.add_to(scratch, 4)
    scratch.write("python/sgl_jax/test/test_unit.py", "")
    scratch.write("server.py", "import jax\nassert jax.device_count() == 4")
    for name in ("first", "second"):
        scratch.write(
            f"test/srt/test_{name}.py",
            """
            import subprocess, sys, jax
            def test_a_server(): subprocess.run([sys.executable, "server.py"], check=True)
            def test_then_the_chip_itself(): jax.devices()
            """,
        )
    scratch.accelci("test.tpu", "--python", jax_python, "--suite=server", "--workers=1").expect(
        0, "4 passed"
    )


@pytest.mark.parametrize("linter", ["actionlint", "zizmor"])
@pytest.mark.parametrize("example", ["maxtext-ci", "sglang-jax-ci"])
def test_their_workflows_pass_the_linters(scratch, example, linter):
    generated(scratch, example)
    path = scratch.root / WORKFLOW  # zizmor rightly asks a user to pin the services' images.
    path.write_text(path.read_text().replace(':latest"', f'@sha256:{"0" * 64}"'))
    lint(linter, path)
