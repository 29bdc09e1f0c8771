"""What `accelci changed` selects, and how code and programs affect a fingerprint."""

import ast
import dataclasses
import json
import os
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.accelerators.interface import Hardware
from accelci.changes import comparison
from accelci.changes.job_run import JobRun
from accelci.records import model, storage
from accelci.records.model import PhaseResult, Record, RunStatus, SimulationResult
from accelci.testrun import python_source
from accelci.testrun.code_files import CodeFiles, NoFingerprint
from accelci_pytest.protocol import FingerprintPlan, LevelName, Outcome, PhaseName
from accelci_pytest.simulation.fingerprints import program_text
from accelci_pytest.simulation.fingerprints.project_files import ProjectFiles
from support.scratch import REPO


def run_of(fingerprints, **fields):
    tests = [
        model.TestResult(f"t.py::{name}", Outcome.PASSED, fingerprint=fingerprint)
        for name, fingerprint in fingerprints.items()
    ]
    record = Record(
        "tpu",
        "tpu",
        status=RunStatus.PASSED,
        simulated=True,
        hardware=Hardware("tpu", "v5e-1", True, 1, 1),
        simulation=SimulationResult(level=LevelName.LOWERING),
        python="3.12.4",
        lock="six==1",
        packages={"six": "1", "mine": "1"},
        local_packages=["mine"],
        phases=[PhaseResult(PhaseName.SINGLE, collected=len(tests), tests=tests)],
    )
    return dataclasses.replace(record, **fields)


def reasons(base, head):
    return {test.id: test.reason for test in comparison.of_job(JobRun([base]), JobRun([head]))}


FINGERPRINTS = st.dictionaries(st.sampled_from("abcdef"), st.sampled_from(["x", "y", None]))


@given(FINGERPRINTS, FINGERPRINTS)
def test_a_test_is_left_out_only_if_both_runs_have_one_fingerprint_of_it(before, after):
    same = {name for name, value in after.items() if value and before.get(name) == value}
    assert reasons(run_of(before), run_of(after)).keys() == {
        f"t.py::{n}" for n in after.keys() - same
    }


@pytest.mark.parametrize(
    ("fields", "what"),
    [
        ({"lock": "six==2"}, "lock"),
        ({"hardware": Hardware("tpu", "v6e-1", True, 1, 1)}, "TPU type"),
        ({"simulation": SimulationResult(level=LevelName.COMPILER)}, "level"),
        (
            {"simulation": SimulationResult(None, "as asked", level=LevelName.LOWERING)},
            "simulation",
        ),
        ({"python": "3.12.5"}, "Python"),
        ({"packages": {"six": "2", "mine": "1"}}, "version of six"),
        ({"env": {"JAX_ENABLE_X64": "1"}}, "value of $JAX_ENABLE_X64"),
        ({"settings": {"env.SIZE": '"2"'}}, "setting env.SIZE"),
        ({"pytest_args": ["-W", "error"]}, "list of pytest arguments"),
        ({"pytest_args": ["--hypothesis-seed=3"]}, "list of pytest arguments"),
        ({"pytest_args": ["--runxfail"]}, "list of pytest arguments"),
    ],
)
def test_another_environment_changes_every_test(fields, what):
    found = reasons(run_of({"a": "x"}), run_of({"a": "x"}, **fields))
    assert found == {"t.py::a": f"the {what} differs"}


def test_the_projects_version_the_machine_and_a_choice_of_tests_change_nothing():
    others = {"packages": {"six": "1", "mine": "2"}, "env": {"TPU_NAME": "other"}}
    assert not reasons(run_of({"a": "x"}), run_of({"a": "x"}, pytest_args=["-k", "a"], **others))


def test_the_command_joins_shards_and_refuses_a_head_that_is_not_whole(scratch):
    def store(folder, record):
        storage.write(record, scratch.root / folder)

    store("base", run_of({"a": "x", "b": "x", "****": "x"}))
    store("head/1", run_of({"a": "x", "****": "x"}, shard="1/2"))
    scratch.accelci("changed", "base", "head").expect(3, "has only 1 of its 2 shards")
    store("head/2", run_of({"b": "y"}, shard="2/2", status=RunStatus.INTERRUPTED))
    scratch.accelci("changed", "base", "head").expect(3, "did not get through its tests")
    store("head/2", run_of({"b": "y"}, shard="2/2"))
    store("head/chips", run_of({"c": None}, simulated=False))
    result = scratch.accelci("changed", "base", "head").expect(0)
    assert result.stdout == "t.py::****\nt.py::b\n"
    assert result.stderr == "2 of 3 tests have changed (differs: 1, no fingerprint: 1).\n"
    data = json.loads(scratch.accelci("changed", "head/2", "base", "--json").expect(0).stdout)
    assert [test["kind"] for test in data["changed"]] == ["new", "new", "differs"]
    scratch.accelci("changed", "base", "nowhere").expect(2, "nowhere")
    released = REPO / "tests/released/records"
    scratch.accelci("changed", released / "tests", "base").expect(
        0, "has no fingerprints", "3 of 3"
    )
    scratch.accelci("changed", "base", released / "build").expect(2, "has no run of tests")


def code_files(root):
    return CodeFiles(SimpleNamespace(fingerprint_root=root, test_helpers=()), time.time() + 60)


def digest_of(root, content):
    (root / "a.py").write_bytes(content)
    return code_files(root).digest(str(root / "a.py"))


def test_code_counts_without_comments_positions_and_the_way_it_was_saved(tmp_path):
    plain = digest_of(tmp_path, "def f(x):\n    return x + 'é'\n".encode())
    for same in (
        '# Why.\n\ndef f(x):  # How.\n\treturn (x +\n "é")'.encode(),
        "def f(x):\r\n    return x + 'é'\r\n".encode("utf-8-sig"),
        "# coding: latin-1\ndef f(x):\n    return x + 'é'\n".encode("latin-1"),
    ):
        assert digest_of(tmp_path, same) == plain
    assert digest_of(tmp_path, b"def f(x):\n    return x + 'e'\n") != plain
    assert digest_of(tmp_path, b"newer syntax 1") != digest_of(tmp_path, b"newer syntax 2")


def test_a_module_that_is_linked_into_a_venv_is_the_projects(tmp_path):
    (source := tmp_path / "lib/model.py").parent.mkdir()
    source.touch()
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "model.py").symlink_to(source)
    (installed / "lib").symlink_to(source.parent)
    project = ProjectFiles(FingerprintPlan(root=str(tmp_path), installed_code=[]))
    assert project.code(str(installed / "model.py")) == str(source)
    assert project.code(str(installed / "lib/model.py")) == str(source)
    assert project.code(str(installed / "other.py")) is None


def test_a_file_that_was_edited_during_the_run_is_no_evidence(tmp_path):
    (path := tmp_path / "a.py").touch()
    os.utime(path, (0, time.time() + 3600))
    for file in (path, tmp_path / "gone.py"):
        with pytest.raises(NoFingerprint, match=file.name):
            code_files(tmp_path).digest(str(file))


@pytest.mark.parametrize(
    ("name", "code", "is_helper"),
    [
        ("lib/test_util.py", "", True),
        ("lib/testing/close.py", "", True),
        ("helpers.py", "", True),
        ("cases/common.py", "", True),
        ("lib/close.py", "from absl.testing import absltest", True),
        ("lib/close.py", "def assert_close(): pass", True),
        ("lib/latest.py", "assert True  # pytest has tests of this.", False),
        ("lib/_src/core.py", "def _assert_valid(): pass", False),
        ("model.py", "", False),
    ],
)
def test_helpers_are_told_from_the_library(tmp_path, name, code, is_helper):
    for each in ("lib/__init__.py", name):
        (tmp_path / each).parent.mkdir(exist_ok=True)
        (tmp_path / each).write_text(code)
    with_tests = [tmp_path, tmp_path / "lib/_src", tmp_path / "cases"]
    assert code_files(tmp_path).is_helper(str(tmp_path / name), with_tests) == is_helper


@pytest.mark.parametrize(
    ("body", "is_last"),
    [
        ("here()", True),
        ("with a:\n        assert here", True),
        ("here()\n    more()", False),
        ("for a in b:\n        here()", False),
        ("def inner():\n        here()\n        more()\n    inner()", False),
    ],
)
def test_a_failure_at_a_functions_last_statement_leaves_nothing_unseen(body, is_last):
    code = f"def test():\n    {body}\n\nafter()"
    line = code.partition("here")[0].count("\n") + 1
    assert python_source.ends_its_function(ast.parse(code), line) == is_last


def program(first, second, target="Eigh", operations=("sine", "cosine")):
    functions = dict(zip((first, second), operations, strict=True))
    lines = [
        f"module @jit_{first} {{",
        f'  func.func public @main() -> (tensor<f32> {{jax.result_info = "{second}"}}) {{',
        f"    call @{first}()\n    call @{second}()\n    stablehlo.custom_call @{target}()\n  }}",
        *(
            f"  func.func private @{n}() {{\n    stablehlo.{op}\n  }}"
            for n, op in functions.items()
        ),
        "}",
    ]
    return program_text.digest("\n".join(lines), str)


NAMES = st.from_regex(r"[a-z_][a-z_0-9]{0,5}", fullmatch=True).filter(lambda name: name != "main")


@given(st.lists(NAMES, min_size=2, max_size=2, unique=True))
def test_a_program_counts_without_the_names_of_its_functions(names):
    assert program(*names) == program("Eigh", "g")
    assert program(*names) != program(*names, target=names[0])
    assert program(*names) != program(*names, operations=("cosine", "sine"))
    assert program(*names, operations=("sine", "sine")) == program(
        "f", "f", operations=["sine"] * 2
    )
