"""A module that cannot be imported gets the line of config that would provide it."""

import re
import sys
from pathlib import Path

import pytest

from accelci import config
from accelci.jobs import import_advice
from accelci.records import model
from accelci_pytest.protocol import RAISED_BY_DEPENDENCY, Outcome, PhaseName

PROJECT = "[project]\nname = 'mine'\nversion = '1'\n"
SETUP = "from setuptools import setup"
IN_PYTHON = {"python/pyproject.toml": PROJECT, "python/mine/__init__.py": ""}


@pytest.mark.parametrize(
    ("module", "files", "advice"),
    [
        ("mine", IN_PYTHON, '\npackage-dir = "python"'),
        ("mine", {"mine/setup.py": SETUP, "mine/src/mine/a.py": ""}, '\npackage-dir = "mine"'),
        ("mine.core", {"a/setup.py": SETUP, "a/mine/core/a.py": ""}, '\npackage-dir = "a"'),
        ("mine", IN_PYTHON | {"pyproject.toml": PROJECT}, "Add `-e python` to a requirements file"),
        ("mine", {"src/mine/a.py": ""}, '\nenv.PYTHONPATH = "src"'),
        ("mine", {"src/mine.py": "", "accelci.toml": "env.A = ''"}, "Add src to PYTHONPATH"),
        ("yaml", {"lib/__init__.py": "", "lib/yaml.py": ""}, "No extra, group or requirements"),
        (
            "orbax.export",
            {"pyproject.toml": "[dependency-groups]\nx = ['orbax-export']"},
            '\ndependency-groups = ["x"]',
        ),
        ("jax.experimental.gone", {}, "Python has found jax.experimental. Another version"),
        ("helpers", {"tests/helpers.py": ""}, '\nenv.PYTHONPATH = "tests"'),
        ("mine", {"lib/mine/a.py": "", "requirements.txt": "mine-plugins"}, 'PYTHONPATH = "lib"'),
        ("orbax", {"requirements.txt": "orbax-checkpoint"}, "top of accelci.toml:\nrequirements"),
        (
            "flax",
            {"pyproject.toml": PROJECT + "dependencies = ['flax']"},
            "flax is a dependency of the project",
        ),
        (
            "six",
            {"more-requirements.txt": "six", "accelci.toml": "requirements = ['a.txt']"},
            'replace `requirements` with this line:\nrequirements = ["a.txt", "more-requirements',
        ),
    ],
)
def test_the_advice(scratch, module, files, advice):
    for name, text in files.items():
        scratch.write(name, text)
    message = f"ModuleNotFoundError: No module named '{module}'"
    failure = model.TestResult("test_a.py", Outcome.ERROR, message=message)
    record = model.Record("a", "cpu", None)
    record.phases = [model.PhaseResult(PhaseName.SINGLE, collection_errors=[failure])]
    project = config.load(scratch.root, env={})
    import_advice.add(project, Path(sys.executable), record, has_own_venv=True)
    assert advice in failure.advice


@pytest.mark.parametrize(("released", "jax"), [("2025-07-01", "0.8.0"), ("2025-12-02", None)])
def test_a_dependency_from_before_this_jax_gets_the_jax_of_its_day(scratch, stable, released, jax):
    stable.add("flax", "1.0", uploaded=released)
    problem = f"ImportError: no 'gone' in 'jax.core'\n{RAISED_BY_DEPENDENCY} flax/a.py:1."
    record = model.Record("a", "tpu", None, packages={"flax": "1.0", "jax": "0.9.0"})
    record.phases = [model.PhaseResult(PhaseName.SINGLE, problems=[problem])]
    project = config.load(scratch.root, env={"ACCELCI_INDEX": stable.url})
    import_advice.add(project, Path(sys.executable), record, has_own_venv=True)
    advice = record.phases[0].problems[0].removeprefix(problem)
    assert bool(advice) == bool(jax)
    if jax:
        scratch.configure("\n".join(["[flavors]", "a.jax = 'lowest'", *advice.splitlines()[-2:]]))
        flavor = re.search(r"`nox -s tpu_tests-(\S+)`", advice)[1]
        assert config.load(scratch.root, env={}).settings.flavors[flavor].jax == jax


def test_a_name_that_jax_has_removed_gets_the_day_of_the_last_commit(scratch, stable, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2025-07-01T12:00:00Z")
    scratch.commit()
    message = "AttributeError: module 'jax.core' has no attribute 'gone'"
    failure = model.TestResult("a.py::test_a", Outcome.FAILED, message=message)
    record = model.Record("a", "tpu", None, packages={"jax": "0.9.0"})
    record.phases = [model.PhaseResult(PhaseName.SINGLE, tests=[failure])]
    project = config.load(scratch.root, env={"ACCELCI_INDEX": stable.url})
    import_advice.add(project, Path(sys.executable), record, has_own_venv=True)
    assert re.search(r"with jax 0\.8\.0 .* `--as-of 2025-07-01`", failure.advice)
