"""A venv holds the code that is in the checkout now, from the sources that the project names."""

import json
import subprocess

import pytest

from support import real

pytestmark = pytest.mark.slow

SESSION = "cpu_tests-pypi_latest"
BUILD = "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'\n"


@pytest.fixture
def install(scratch, stable):
    stable.folder.joinpath((tools := real.wheel("setuptools", "3.10")).name).symlink_to(tools)
    stable.facts[tools.name] = {"upload-time": "2025-01-01T00:00:00Z"}
    return lambda *args, nox=(): scratch.session(SESSION, *args, nox=["--install-only", *nox])


def package(scratch, folder, name, more=""):
    scratch.write(
        f"{folder}/pyproject.toml", f"{BUILD}[project]\nname = '{name}'\nversion = '7'\n{more}"
    )
    scratch.write(f"{folder}/src/{name}/__init__.py", "VALUE = 1")


def evaluate(scratch, expression):
    code = f"import json, sys, importlib.metadata as m; print(json.dumps({expression}))"
    return json.loads(
        subprocess.check_output([scratch.root / ".nox" / SESSION / "bin/python", "-Ic", code])
    )


def test_edits_and_deletions_reach_the_venv_and_nothing_is_built_in_the_checkout(scratch, install):
    package(scratch, ".", "app")
    package(scratch, "libs/tools", "tools")
    scratch.write("needs.txt", "./libs/tools")
    scratch.write("build/lib/app/left_over.py", "")
    scratch.configure("install = 'wheel'\nrequirements = ['needs.txt']")
    install().expect(0)
    scratch.write("libs/tools/src/tools/__init__.py", "VALUE = 2")
    install().expect(0)
    assert evaluate(scratch, "__import__('tools').VALUE") == 2
    for name in ("app", "tools"):
        files = evaluate(scratch, f"[str(f) for f in m.files('{name}') if f.suffix == '.py']")
        assert files == [f"{name}/__init__.py"]
    assert not [*scratch.root.glob("libs/*/build"), *scratch.root.glob("**/src/*.egg-info")]


@pytest.mark.parametrize("is_package", [True, False])
def test_tool_uv_applies_to_all_but_the_flavors_packages(scratch, stable, install, is_package):
    for name, version, needs in (
        ("member", "9", []),
        ("indirect", "9", []),
        ("user", "1", ["indirect", "pinned>=2"]),
        *((name, version, []) for name in ("pinned", "bounded") for version in "12"),
    ):
        stable.add(name, version, needs, uploaded="2025-01-01")
    for name in ("member", "indirect"):
        package(scratch, f"packages/{name}", name)
    package(scratch, "fork", "jax")
    package(
        scratch,
        ".",
        "app",
        "dependencies = ['member', 'user', 'bounded', 'jax']\n"
        f"[tool.uv]\npackage = {str(is_package).lower()}\n"
        "override-dependencies = ['pinned==1', 'jaxlib==0.8.0']\n"
        "constraint-dependencies = ['bounded<2']\n"
        "workspace.members = ['packages/*']\n"
        "sources = { member.workspace = true, jax.path = 'fork' }",
    )
    scratch.accelci("lock", "--accelerator", "cpu").expect(0)
    install("--locked").expect(0)
    expected = {"member": "7", "indirect": "7", "pinned": "1", "bounded": "1"}
    expected |= {"jax": "0.9.0", "jaxlib": "0.9.0"}
    assert evaluate(scratch, f"{{n: m.version(n) for n in {list(expected)}}}") == expected


def test_locked_refuses_a_lock_without_an_indirect_requirement(scratch, stable, install):
    stable.add("user", "1", ["six"], uploaded="2025-01-01")
    scratch.configure("dependencies = ['user']")
    scratch.accelci("lock", "--accelerator", "cpu").expect(0)
    (lock,) = scratch.root.glob("requirements/*.txt")
    lines = lock.read_text().replace("\\\n", "").splitlines()
    lock.write_text("\n".join(line for line in lines if not line.startswith("six")))
    install("--locked").expect(1, "lacks six")


def test_another_python_or_a_damaged_lock_gives_a_new_install(scratch, install):
    for version in ("3.11", "3.12"):
        scratch.configure(f"python = '{real.python(version)}'")
        install(nox=["-R"]).expect(0)
        assert evaluate(scratch, "sys.version").startswith(version)
    (scratch.root / ".nox" / SESSION / "accelci-lock.txt").write_bytes(b"\xff\0")
    install(nox=["-R"]).expect(0, "Install ")
