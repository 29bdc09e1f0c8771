"""A value of the wrong type in pyproject.toml gives a message, never an internal error."""

import copy
import datetime

import pytest
import tomli
import tomli_w
from packaging.markers import default_environment

from accelci import config
from accelci.errors import UsageError
from accelci.flavors import groups, mirror, package, uv_project, uv_settings

VALID = tomli.loads(
    """
    [project]
    name = "mine"
    dynamic = ["version"]
    requires-python = ">=3.10"
    dependencies = ["jax"]
    optional-dependencies.test = ["pytest"]

    [dependency-groups]
    lint = ["ruff"]
    test = [{ include-group = "lint" }]

    [tool.uv]
    package = true
    dev-dependencies = ["mypy"]
    environments = ["python_version >= '3'"]
    constraint-dependencies = ["numpy<9"]
    override-dependencies = ["scipy<9", { package = { name = "a" }, dependencies = ["b"] }]
    dependency-metadata = [{ name = "a", requires-dist = ["b"] }]
    exclude-newer = "2026-01-01"
    find-links = ["wheels"]
    workspace = { members = ["libs/*"], exclude = ["libs/old"] }
    index = [{ name = "own", url = "simple", default = true }]
    sources.a = { index = "own", marker = "python_version >= '3'", extra = "test" }
    sources.b = [{ path = "libs/b", package = true }]
    sources.c = { git = "file:///c", rev = "main", subdirectory = "python" }

    [tool.poetry]
    package-mode = true
    source = [{ name = "theirs", url = "file:///simple", priority = "primary" }]
    dependencies.d = { version = "^1", source = "theirs", markers = "python_version >= '3'" }
    group.docs = { include-groups = ["lint"], dependencies.e = { version = "1", extras = ["x"] } }
    """
)
OF_EACH_TYPE = (3, 1.5, True, "text", datetime.date(2026, 1, 1), [3], [[3]], {"a": 3})


def places_in(value):
    """Yield the keys and indexes that lead to each value within a value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (key,)
            yield from ((key, *rest) for rest in places_in(value[key]))


def replaced(place, value):
    parent = table = copy.deepcopy(VALID)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    return table


def read_everything(folder, table):
    (folder / "pyproject.toml").write_text(tomli_w.dumps(table))
    project, markers = config.load(folder, {}), default_environment()
    package.is_in(folder)
    package.has_static_requirements(folder)
    found = groups.read(folder, folder)
    groups.lines(found, found)
    list(mirror._uv_files(folder, {}))
    own = uv_project.read(project)
    own.ties(markers, ["test"])
    list(map(uv_project.url_of, own.chosen_sources(markers, ["test"]).values()))
    list(uv_settings.added_requirements(own.settings))
    uv_settings.check_environments(own.settings, markers)
    uv_settings.for_uv(own.settings, "compile", datetime.date(2026, 2, 1))
    return own


def test_the_valid_file_is_read(tmp_path):
    assert sorted(read_everything(tmp_path, VALID).sources) == ["a", "b", "c", "d"]


def test_no_value_gives_an_internal_error(tmp_path):
    errors = []
    for place in places_in(VALID):
        for value in OF_EACH_TYPE:
            try:
                read_everything(tmp_path, replaced(place, value))
            except UsageError:
                pass
            except Exception as error:
                errors.append(f"{place} = {value!r}: {error!r}")
    assert not errors, "\n".join(errors)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (("project", "dynamic"), "project.dynamic: expected a list"),
        (("project", "name"), "project.name: expected"),
        (("tool", "poetry", "group"), "`group` must be a table"),
        (("tool", "poetry", "source", 0, "name"), "a name in tool.poetry.source: expected"),
        (("tool", "uv", "index", 0, "name"), "`name` must be a string"),
        (("tool", "uv", "dependency-metadata", 0, "requires-dist"), "requires-dist"),
    ],
)
def test_the_message_names_the_key(tmp_path, place, message):
    with pytest.raises(UsageError, match=message):
        read_everything(tmp_path, replaced(place, 3))
