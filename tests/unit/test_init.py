"""`init` finds what a project's tests need, and a failure names what `init` missed."""

import os
import sys

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from accelci.flavors import groups, poetry, uv_errors

PROJECT = "[project]\nname = 'mine'\nversion = '1'\n"


def init(scratch, files):
    for name, text in files.items():
        scratch.write(name, text)
    # uv would start each Python on PATH, and pyenv alone puts dozens there.
    scratch.accelci("init", PATH=os.defpath).expect(0)
    return tomli.loads((scratch.root / "accelci.toml").read_text())


def locked(scratch, *args):
    scratch.accelci("lock", "--python", sys.executable, "--output=lock", *args).expect(0)
    return {
        line.split()[0] for line in (scratch.root / "lock").read_text().splitlines() if "==" in line
    }


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PROJECT + "optional-dependencies = { tests = ['six'], dev = ['no'] }"},
        {"pyproject.toml": "[tool.poetry.group.test.dependencies]\nsix = '^1.0'"},
        {
            "pyproject.toml": "[tool.poetry.dev-dependencies]\n"
            "six = { version = '*', python = '^3.8' }"
        },
        {"pyproject.toml": "[tool.uv]\ndev-dependencies = ['six']"},
        {"setup.cfg": "[options]\ntests_require = six; pytest"},
        {"requirements/requirements-test.txt": "six", "requirements/requirements-docs.txt": "no"},
        {"tests/requirements.txt": "six", "docs/requirements.txt": "no"},
    ],
    ids=lambda files: next(iter(files.values()))[-30:],
)
def test_the_tests_requirements_are_found(scratch, stable, files):
    init(scratch, files)
    assert "six==1.0" in locked(scratch)


def test_poetrys_pythons_includes_and_a_group_that_cannot_be_read(tmp_path):
    six = {"version": "^v1.0", "python": "~3.10 || 3.12"}
    tables = {
        "test": {"include-groups": ["more"]},
        "more": {"dependencies": {"six": six}},
        "docs": {"dependencies": {"sphinx": "latest"}},
    }
    found = poetry.groups({"tool": {"poetry": {"group": tables}}}, tmp_path)
    (requirement,) = map(Requirement, groups.lines(found, ["test", "docs"]))
    assert requirement.specifier == ">=1.0,<2"
    pythons = (
        {"python_version": v, "python_full_version": f"{v}.4"} for v in ("3.10", "3.11", "3.12")
    )
    assert list(map(requirement.marker.evaluate, pythons)) == [True, False, True]


def test_a_workspaces_members_and_their_groups(scratch):
    files = {
        "pyproject.toml": "[tool.uv.workspace]\nmembers = ['libs/*']",
        "libs/a/pyproject.toml": PROJECT + "optional-dependencies.test = ['chex']\n"
        "[dependency-groups]\ntest = ['six']",
    }
    assert init(scratch, files)["dependencies"] == ["mine", "mine[test]", "six"]


@pytest.mark.parametrize(
    ("requires", "expected"), [("", "3.98"), ("<3.98", "3.97"), (">=3.99", "3.99")]
)
def test_the_newest_python_that_the_project_allows(scratch, tmp_path, requires, expected):
    for version in ("3.97.1", "3.98.0", "3.99.0a1", "3.99.0t"):
        (tmp_path / "pyenv/versions" / version).mkdir(parents=True)
    scratch.env["PYENV_ROOT"] = str(tmp_path / "pyenv")
    files = {"pyproject.toml": f"{PROJECT}requires-python = '{requires}'"}
    assert init(scratch, files)["python"] == expected


def test_the_cuda_version_that_an_extra_requires(scratch):
    files = {"pyproject.toml": PROJECT + "optional-dependencies.gpu = ['jax[cuda12]']"}
    assert init(scratch, files)["cuda-version"] == 12


@pytest.mark.parametrize("test", ["", "pytestmark = pytest.mark.multiaccelerator"])
def test_accelerator_extras_and_the_marker(scratch, test):
    extras = "optional-dependencies = { tpu = [], cuda12 = [] }"
    settings = init(scratch, {"pyproject.toml": PROJECT + extras, "test_a.py": test})
    assert settings["accelerators"] == ["tpu", "cuda", "cpu"]
    assert settings["accelerator-extras"] == {"tpu": ["tpu"], "cuda": ["cuda12"]}
    assert (settings["cuda-version"], settings.get("auto-multi-device", False)) == (12, not test)


def test_uv_lock_gives_every_version_but_the_flavors(scratch, stable):
    stable.add("six", "1.5", uploaded="2025-03-01")
    scratch.configure("uv-lock = true\ndependencies = ['six']")
    scratch.accelci("lock").expect(2, "there is no uv.lock")
    entry = "[[package]]\nname = '{}'\nversion = '{}'\nsource = {{ registry = 'x' }}\n{}\n"
    entries = [
        entry.format("jax", "0.8.0", ""),
        entry.format("libtpu", "0.0.20", ""),
        entry.format("six", "1.0", "resolution-markers = [\"python_full_version >= '3.10'\"]"),
        entry.format("six", "1.5", "resolution-markers = [\"python_full_version < '3.10'\"]"),
    ]
    scratch.write("uv.lock", "".join(entries))
    assert locked(scratch) >= {"six==1.0", "jax==0.9.0", "libtpu==0.0.30"}
    scratch.configure("uv-lock = true\ndependencies = ['six>1']")
    scratch.accelci("lock").expect(2, "Versions come from uv.lock")


def test_uvs_remedies_become_ours(scratch, stable, serve):
    stable.add("future", "1", uploaded="2025-01-01", python=">=3.99")
    scratch.configure("dependencies = ['future']")
    scratch.accelci("lock").expect(2, "the `python` setting")

    (extra := serve("extra")).add("six", "0.1", uploaded="2025-01-01")
    settings = f"dependencies = ['six>=1']\nextra-indexes = ['{extra.url}']\n"
    scratch.configure(settings)
    result = scratch.accelci("lock").expect(2, 'index-strategy = "unsafe-best-match"')
    assert "--index-strategy" not in result.text
    scratch.configure(settings + "index-strategy = 'unsafe-best-match'")
    assert "six==1.0" in locked(scratch)


def test_a_hint_that_names_no_option_of_uv_stays():
    said = "error: no\n\n  hint: Install a C compiler.\n\n  hint: Try\n  `--no-build`.\n"
    text = str(uv_errors.explain("build", said))
    assert ("C compiler" in text, "Try" in text) == (True, False)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=3), st.sampled_from("^~"))
def test_poetrys_ranges_hold_their_version_and_not_the_next_major(numbers, operator):
    version = ".".join(map(str, numbers))
    allowed = SpecifierSet(poetry.bounds(operator + version))
    assert version in allowed
    assert str(numbers[0] + 1) not in allowed


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [("^0.2.3", ">=0.2.3,<0.3"), ("~1.2", ">=1.2,<1.3"), ("1.*", "==1.*"), (">= 1, < 2", ">=1,<2")],
)
def test_poetrys_constraints(constraint, expected):
    assert poetry.bounds(constraint) == expected


@pytest.mark.parametrize(
    ("folders", "chosen"),
    [
        (["python"], "python"),
        (["bindings/python", "examples/demo", "third_party/other", ".hidden"], "bindings/python"),
        (["core", "core/plugin"], "core"),
        (["python", "router"], "python"),
        (["checkpoint", "export"], None),
        ([".", "python"], None),
    ],
)
def test_a_package_in_a_subfolder_is_found(scratch, folders, chosen):
    files = {"pyproject.toml": "[tool.ruff]"} | {f"{f}/pyproject.toml": PROJECT for f in folders}
    assert init(scratch, files).get("package-dir") == chosen
    offers_a_choice = '# package-dir = "export"' in (scratch.root / "accelci.toml").read_text()
    assert offers_a_choice == ("export" in folders)


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({"train.py": "", "website/pyproject.toml": PROJECT}, None),
        ({"train.py": "", "python/pyproject.toml": PROJECT}, "python"),
        ({"ci/setup.py": "open('ran', 'w')"}, None),
        ({"python/pyproject.toml": "[tool.uv.workspace]\nmembers = []"}, "python"),
        ({"new/pyproject.toml": "{{ name }}", "core/pyproject.toml": PROJECT}, "core"),
    ],
)
def test_other_code_is_not_taken_for_the_package(scratch, files, chosen):
    (scratch.root / "alias").symlink_to("core")
    assert init(scratch, files).get("package-dir") == chosen
    assert not list(scratch.root.glob("**/ran"))


def test_a_project_without_a_package_keeps_its_main_requirements(scratch):
    files = {"requirements.txt": "flax", "requirements-test.txt": "six"}
    assert init(scratch, files)["requirements"] == list(files)


@pytest.mark.parametrize(("tests", "start"), [("python/tests", "python"), ("test", None)])
def test_a_subfolders_package_gives_the_other_settings(scratch, tests, start):
    table = "requires-python = '>=3.99'\noptional-dependencies.tpu = []"
    files = {
        "python/pyproject.toml": PROJECT + table,
        "python/requirements-test.txt": "six",
        "python/test_near.py": "",
        "build/lib/test_copy.py": "",
        f"{tests}/test_a.py": "",
    }
    settings = init(scratch, files)
    assert (settings["python"], settings["accelerator-extras"]) == ("3.99", {"tpu": ["tpu"]})
    assert settings["requirements"] == ["python/requirements-test.txt"]
    assert settings.get("working-directory") == start
