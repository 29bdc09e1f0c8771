"""A venv holds what `uv export` lists for the same project, from the same indexes."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from uv import find_uv_bin

from accelci import config
from accelci.accelerators import CPU
from accelci.errors import UsageError
from accelci.flavors import lockfile, uv_project
from accelci.jobs import venv
from support import real, wheels

OURS = {"jax", "jaxlib", "pytest", "pytest-xdist"}
TIED = "sources.secret.index = 'own'\nindex = [{ name = 'own', url = '$OWN', explicit = true }]\n"
SCOPE = "package = { name = 'user' }"


@pytest.fixture
def own(scratch, stable, serve):
    """Serve the project's index. The public one has `secret` too, also at a higher version."""
    index = serve("own")
    for version in "12":
        index.add("secret", version, ["plain"], "2025-01-01", body="own")
    index.add("plain", "1", uploaded="2025-01-01", body="own")
    for name, version, needs, day in (
        ("secret", "2", [], "2025-01-01"),
        ("secret", "9", [], "2025-01-01"),
        ("user", "1", ["secret>=2"], "2025-01-01"),
        ("plain", "1", [], "2025-01-01"),
        ("plain", "2", [], "2025-03-01"),
    ):
        stable.add(name, version, needs, day)
    return index


@pytest.fixture
def install(scratch, own, monkeypatch, tmp_path):
    """Write a project, install it as a session does, and return the venv's packages."""

    def run(needs, tool_uv, settings="", more="", locked=False):
        text = (
            f"[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.10'\n"
            f"dependencies = {needs}\n{more}\n[tool.uv]\npackage = false\n{tool_uv}"
        )
        scratch.write("pyproject.toml", text.replace("$OWN", own.url).replace("$LINKS", own.links))
        scratch.configure(settings)
        monkeypatch.setattr(os, "environ", scratch.env)
        project = config.load(scratch.root, scratch.env)
        with venv.scratch(project, "test", Path(sys.executable)) as python:
            given = venv.gather(project, "pypi_latest", CPU, python)
            run.lock = venv.build(given, venv.VenvRequest("pypi_latest", locked=locked))
            folders = list(map(str, python.parents[1].glob("lib/*/site-packages")))
            return {
                found.name: (
                    found.version,
                    found.locate_file(f"{found.name}/__init__.py").read_text(),
                )
                for found in metadata.distributions(path=folders)
                if found.name not in OURS and found.locate_file(found.name).exists()
            }

    return run


def exported(scratch, *args):
    argv = [find_uv_bin(), "export", "--quiet", "--python", sys.executable, *args]
    done = subprocess.run(argv, cwd=scratch.root, env=scratch.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return lockfile.parse(done.stdout, "uv export")


def pins(lock):
    return {e.name: (str(e.version), e.hashes) for e in lock.entries if e.name not in OURS}


AS_IN_UV = {
    "a tied package": (["secret"], TIED),
    "one that another needs too": (["secret", "user"], TIED),
    "an override of it": (["user"], TIED + "override-dependencies = ['secret==1']"),
    "a constraint on it": (["secret"], TIED + "constraint-dependencies = ['secret>0.5,<2']"),
    "both": (
        ["user"],
        TIED + "override-dependencies = ['secret']\nconstraint-dependencies = ['secret<2']",
    ),
    "a table for uv pip": (["secret"], TIED + "pip.no-sources = true"),
    "an index that is searched first": (["user"], "index = [{ url = '$OWN' }]"),
    "the older form of that": (["user"], "extra-index-url = ['$OWN']"),
    "all indexes": (["user"], "index = [{ url = '$OWN' }]\nindex-strategy = 'unsafe-best-match'"),
    "a flat index": (["secret"], TIED.replace("'$OWN'", "'$LINKS', format = 'flat'")),
    "a source for elsewhere": (
        ["secret"],
        TIED.replace(".index = 'own'", " = { index = 'own', marker = \"python_version >= '3'\" }"),
    ),
    "a scoped override": (
        ["user"],
        f"override-dependencies = [{{ {SCOPE}, dependencies = ['secret<9'] }}]",
    ),
    "an exclusion": (["user"], "exclude-dependencies = ['secret']"),
    "a scoped one": (
        ["user"],
        f"exclude-dependencies = [{{ {SCOPE}, dependencies = ['secret'] }}]",
    ),
    "other metadata": (
        ["user"],
        "dependency-metadata = [{ name = 'user', version = '1', requires-dist = ['plain<2'] }]",
    ),
    "pre-releases": (["six"], "prerelease = 'allow'"),
    "a cutoff": (["plain"], "exclude-newer = '2025-02-01T00:00:00Z'"),
    "the lowest versions": (["plain>=1"], "resolution = 'lowest-direct'"),
    "no sources": (["secret"], TIED + "no-sources = true"),
}


@pytest.mark.parametrize(("needs", "tool_uv"), AS_IN_UV.values(), ids=AS_IN_UV)
def test_the_venv_has_what_uv_exports(scratch, install, needs, tool_uv):
    found = install(needs, tool_uv)
    wanted = pins(exported(scratch))
    assert {name: version for name, (version, _) in found.items()} == {
        name: version for name, (version, _) in wanted.items()
    }
    assert all(set(wanted[name][1]) <= set(pin[1]) for name, pin in pins(install.lock).items())
    assert str(install.lock.versions["jax"]) == "0.9.0"  # The flavor alone decides that.
    (scratch.root / "requirements").mkdir()
    name = "requirements/cpu-pypi_latest-py{}.{}.txt".format(*sys.version_info)
    scratch.write(name, str(install.lock))
    assert install(needs, tool_uv, locked=True) == found


POETRY = (
    "[tool.poetry]\ngroup.test.dependencies.secret = { version = '*', source = 'own' }\n"
    "source = [{ name = 'own', url = '$OWN', priority = 'explicit' }]"
)


@pytest.mark.parametrize(
    ("tool_uv", "settings", "more"),
    [
        (TIED, "dependencies = ['secret']", ""),
        (TIED, "dependencies = ['user']", ""),
        (TIED, "requirements = ['needs.txt']", ""),
        (TIED + "dev-dependencies = ['secret']", "dependency-groups = ['dev']", ""),
        ("", "dependency-groups = ['test']", POETRY),
        (
            TIED.replace(".index = 'own'", " = { index = 'own', group = 'inner' }"),
            "dependency-groups = ['outer']",
            "[dependency-groups]\ninner = ['secret']\nouter = [{ include-group = 'inner' }]",
        ),
    ],
)
def test_no_other_index_is_even_asked_for_a_tied_package(
    scratch, stable, own, install, tool_uv, settings, more
):
    scratch.write("needs.txt", "secret")
    own.login = "me:hunter2"
    scratch.env |= {"UV_INDEX_OWN_USERNAME": "me", "UV_INDEX_OWN_PASSWORD": "hunter2"}
    found = install([], tool_uv, settings, more)
    assert (found["secret"], found["plain"]) == (("2", "own"), ("2", ""))
    assert [path for path in stable.requests if "secret" in path] == []


@pytest.mark.parametrize("conflicts", ["", "conflicts = [[{ extra = 'x' }, { extra = 'y' }]]"])
def test_the_source_of_an_extra_that_is_not_chosen(scratch, install, conflicts):
    source = TIED.replace(".index = 'own'", " = { index = 'own', extra = 'x' }")
    found = install(
        ["user"], source + conflicts, more="optional-dependencies = { x = ['secret'], y = [] }"
    )
    assert found["secret"][0] == pins(exported(scratch))["secret"][0] == ("9" if conflicts else "2")


def test_a_path_source_of_a_dependency_is_relative_to_that_one(scratch, install):
    wheel = wheels.tiny(scratch.root / "libs/inner", "secret", "5", body="nested")
    helper = "[project]\nname = 'helper'\nversion = '1'\ndependencies = ['secret']\n[tool.uv]\n"
    source = f"package = false\nsources.secret.path = '../inner/{wheel.name}'"
    scratch.write("libs/helper/pyproject.toml", helper + source)
    assert install(["helper"], "sources.helper.path = 'libs/helper'") == {"secret": ("5", "nested")}


def test_a_tied_package_that_nothing_needs_is_left_out(install, own):
    assert set(install(["plain"], TIED)) == {"plain"}
    assert own.requests == []


def test_the_projects_default_index_beats_pips_mirror(scratch, stable, own, install):
    for wheel in (*stable.folder.glob("jax*"), *stable.folder.glob("pytest*")):
        (own.folder / wheel.name).symlink_to(wheel)
    scratch.env["PIP_INDEX_URL"] = scratch.env.pop("UV_DEFAULT_INDEX")
    assert install(["secret"], "index = [{ url = '$OWN', default = true }]")["secret"][1] == "own"
    scratch.write("needs.txt", f"--index-url {own.url}\nsecret")
    assert install([], "", "requirements = ['needs.txt']")["secret"][1] == "own"


def test_uv_lock_gives_its_own_files_or_a_refusal(scratch, own, install):
    install(["secret"], TIED)
    exported(scratch)
    assert install(["secret"], TIED, "uv-lock = true")["secret"] == ("2", "own")
    with pytest.raises(UsageError, match=r"other files for secret 2 than uv\.lock"):
        install(["secret"], "", "uv-lock = true")
    scratch.write("uv.lock", re.sub(r', hash = "\S+"', "", (scratch.root / "uv.lock").read_text()))
    with pytest.raises(UsageError, match=r"uv\.lock has secret from .* without a hash"):
        install(["secret"], "", "uv-lock = true")
    assert install(["secret"], TIED, "uv-lock = true")["secret"] == ("2", "own")


def test_settings_above_the_project_and_the_sources_of_a_local_dependency(scratch, own, install):
    helper = "[project]\nname = 'helper'\nversion = '1'\noptional-dependencies.x = ['secret']\n"
    source = TIED.replace(".index = 'own'", " = { index = 'own', extra = 'x' }")
    scratch.write(
        "lib/pyproject.toml",
        f"{helper}[tool.uv]\npackage = false\n{source}".replace("$OWN", own.url),
    )
    scratch.write("../uv.toml", "exclude-newer = '2025-02-01T00:00:00Z'")
    found = install(["helper[x]"], "sources.helper.path = 'lib'")
    assert found == {"secret": ("2", "own"), "plain": ("2", "")}
    assert "# index: own" in str(install.lock)
    text = (scratch.root / "pyproject.toml").read_text().partition("[tool.uv]")[0]
    scratch.write("pyproject.toml", text)
    project = config.load(scratch.root, scratch.env)
    assert "exclude-newer" in uv_project.read(project).settings


def test_sources_with_a_marker_or_a_path_within_git(scratch, install, tmp_path):
    wheel = wheels.tiny(scratch.root / "vendor/dist", "secret", "5", body="git")
    wheels.tiny(scratch.root / "libs", "plain", "7", body="path")
    scratch.commit()
    sources = f"""
        [tool.uv.sources]
        secret = {{ git = '{scratch.root.as_uri()}', path = 'vendor/dist/{wheel.name}' }}
        plain = {{ path = 'libs/plain-7-py3-none-any.whl', marker = "os_name == 'posix'" }}
    """
    assert install(["secret", "plain"], sources) == {"secret": ("5", "git"), "plain": ("7", "path")}


def test_a_setting_is_applied_or_named_and_can_be_left_out(scratch, install, capsys):
    tool_uv = "required-environments = [\"os_name == 'nt'\"]\nnew-key = 1\nno-index = true\n"
    tool_uv += TIED + "extra-build-dependencies.plain = ['secret']"
    with pytest.raises(UsageError, match=r"apply: index, no-index.*ignore-uv-settings"):
        install(["plain"], tool_uv)
    said = capsys.readouterr().err
    assert "`required-environments` is not applied" in said
    assert "`new-key` is not applied" in said
    assert "`extra-build-dependencies.plain` is not applied" in said
    assert install(["plain"], tool_uv, "ignore-uv-settings = ['no-index']")


def test_a_lock_is_outdated_once_a_setting_changes(scratch, install):
    install(["user"], "")
    scratch.write(
        "requirements/cpu-pypi_latest-py{}.{}.txt".format(*sys.version_info), str(install.lock)
    )
    for tool_uv in (TIED, "sources.secret.path = 'lib'"):
        with pytest.raises(UsageError, match="have changed"):
            install(["user"], tool_uv, locked=True)
    (lock,) = scratch.root.glob("requirements/*.txt")
    lock.write_text(re.sub(r"# uv-settings.*\n", "", lock.read_text()))  # As released versions did.
    with pytest.raises(UsageError, match="Make it anew"):
        install(["user"], TIED, locked=True)


@pytest.mark.slow
def test_a_folder_is_resolved_with_what_it_needs_now(scratch, stable, install):
    stable.folder.joinpath((tools := real.wheel("setuptools", "3.10")).name).symlink_to(tools)
    scratch.write("libs/helper/helper.py", "")
    scratch.write(
        "libs/helper/pyproject.toml",
        """
        project = { name = "helper", version = "1", dynamic = ["dependencies"] }
        build-system = { requires = ["setuptools"], build-backend = "setuptools.build_meta" }
        tool.setuptools = { py-modules = ["helper"], dynamic.dependencies.file = ["needs.txt"] }
        """,
    )
    source = "sources.helper = { path = 'libs/helper', marker = \"os_name == 'posix'\" }"
    for version in "12":
        scratch.write("libs/helper/needs.txt", f"plain=={version}")
        assert install(["helper"], source)["plain"][0] == version


@pytest.mark.parametrize(
    "setting", ["exclude-dependencies = 3", "resolution = 'x'", "prerelease = 1"]
)
def test_a_setting_of_the_wrong_shape_is_named(install, setting):
    with pytest.raises(UsageError, match=setting.partition(" ")[0]):
        install([], setting)
