"""The three entry points: nox, invoke and the accelci command."""

import json
import re

import pytest
import tomli

from support import sysfs
from support.scratch import REPO


def test_sessions_follow_config_and_none_is_default(scratch):
    scratch.configure("accelerators = ['tpu', 'cuda']\nflavors.old.jax = '0.9.2'")
    listed = json.loads(scratch.run("nox", "-l", "--json").expect(0).stdout or "[]")
    assert listed == []
    names = re.findall(r"^- (\S+)", scratch.run("nox").expect(0).stdout, re.M)
    assert names == [
        "tpu_tests-pypi_latest",
        "tpu_tests-nightly",
        "tpu_tests-nightly+oldest_supported_libtpu",
        "tpu_tests-pypi_latest+oldest_supported_libtpu",
        "tpu_tests-old",
        "cuda_tests-pypi_latest",
        "cuda_tests-nightly",
        "cuda_tests-old",
        "ci_matrix",
        "ci_report",
    ]
    assert not (scratch.root / ".nox").exists()


def test_bad_config_is_exit_2_everywhere(scratch):
    scratch.configure("acelerators = []")
    for command in (["nox", "-l"], ["invoke", "doctor"], ["accelci", "test.tpu"]):
        scratch.run(*command).expect(2, "accelci.toml: acelerators", "Did you mean 'accelerators'")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["test.tup"], "Did you mean 'test.tpu'"),
        (["test.tpu", "--simulat", "v4-8"], "Did you mean '--simulate'"),
        (["test.tpu", "--simulate", "v4-7"], "v4-8"),
        (["test.tpu", "--workers", "x"], "--workers: expected a whole number"),
        (["test.tpu", "--workers"], "expected one argument"),
        (["test.cpu", "--simulate", "v4-8"], "for TPU tests"),
        (["lock", "--as-of", "yesterday"], "not a date"),
        (["--dry", "lock"], "no dry run"),
        (["report", "run.json", "--output", "."], "is a folder"),
    ],
)
def test_bad_usage_is_exit_2(scratch, args, message):
    scratch.accelci(*args).expect(2, message)


def test_what_invoke_would_drop_and_other_odd_input(scratch):
    scratch.run("invoke", "matrix", "--", "--format=azure").expect(2, "takes nothing after")
    scratch.accelci("test.cpu", "--python=echo").expect(3, "not a working Python")
    scratch.accelci("test.cpu", ACCELCI_TEST_PATHS="a/**.py").expect(2, "nothing matches")
    scratch.write("pyproject.toml", "tool.uv = 1")
    scratch.accelci("doctor").expect(2, "`uv` must be a table")


def test_ci_without_a_tpu_fails_before_any_install_and_other_sessions_still_run(scratch):
    sessions = ["tpu_tests-pypi_latest", "tpu_tests-nightly"]
    result = scratch.run("nox", "-s", *sessions, GITHUB_ACTIONS="true").expect(
        1, "No TPU was found"
    )
    assert "Resolve" not in result.text
    assert [scratch.record(name)["exit_code"] for name in sessions] == [3, 3]


def test_a_session_never_syncs_the_outer_environment(scratch):
    scratch.session("cpu_tests-pypi_latest", nox=["--no-venv"]).expect(1, "would empty yours")


def test_a_missing_python_is_no_skip(scratch):
    scratch.session("cpu_tests-pypi_latest", JAXCI_PYTHON="/nowhere/python").expect(1, "not found")


def test_dry_run_shows_the_plan_and_writes_nothing(scratch):
    sysfs.add_tpu(scratch.root / "sysroot", "v5e", 8)
    scratch.configure("env.HF_TOKEN = 'hunter2'")
    result = scratch.run("invoke", "--dry", "test.tpu", JAXCI_TPU_CORES="3").expect(0, "TPU v5e-8")
    assert re.findall(r"TPU_VISIBLE_CHIPS=(\d)", result.stdout) == ["0", "1", "2"]
    assert "hunter2" not in result.text
    assert not (scratch.root / "test-artifacts").exists()


def test_help_where_a_path_is_expected(scratch):
    scratch.run("invoke", "repro", "--help").expect(0, "--order")


def test_the_environments_hardware_replaces_the_files(scratch):
    scratch.configure("simulate = 'v4-8'")
    scratch.accelci("test.tpu", "--dry-run").expect(0, "SIMULATED TPU v4-8")
    scratch.accelci("test.tpu", "--dry-run", ACCELCI_TPU="v5e-8").expect(3, "No TPU")


def test_doctor(scratch):
    sysfs.add_tpu(scratch.root / "sysroot", "v7x", 4)
    facts = json.loads(scratch.accelci("doctor", "--json", JAXCI_TPU_CORES="2").expect(0).stdout)
    expected = {"kind": "tpu", "generation": "v7x", "chips": 4, "devices": 8}
    assert facts["accelerator"].items() >= expected.items()
    assert facts["settings"]["tpu-workers"] == {"value": 2, "origin": "JAXCI_TPU_CORES"}
    scratch.accelci("doctor").expect(0, "v7x-8, 4 chips")


def test_our_noxfile_names_the_packages_dependencies():
    block = re.search(r"# /// script\n(.*?)# ///", (REPO / "noxfile.py").read_text(), re.S)[1]
    script = tomli.loads(re.sub(r"(?m)^# ?", "", block))
    project = tomli.loads((REPO / "pyproject.toml").read_text())["project"]
    assert script["dependencies"] == project["dependencies"]
