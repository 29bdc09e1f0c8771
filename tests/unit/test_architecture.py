"""Imports point down only, and the reference keeps up with the code."""

import ast
import inspect
import re
import signal

import pytest

from accelci import config, errors
from accelci.config import ci, cluster, cuda, gke, values
from accelci.config.loading import LEGACY_VARIABLES
from accelci.tasks import COMMANDS
from support.scratch import REPO

ADAPTERS = {"sessions", "tasks", "cli", "arguments", "__main__"}
FEATURES = {"flavors", "testrun", "cudart", "workflow", "cluster", "pools"}
REQUIRED = inspect.Parameter.empty
REFERENCE = (REPO / "docs/reference.md").read_text()


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def layer(part):
    return 3 if part in ADAPTERS else 2 if part == "jobs" else 1 if part in FEATURES else 0


def test_imports_point_down():
    for path in (REPO / "ci/accelci").rglob("*.py"):
        own = path.relative_to(REPO / "ci/accelci").parts[0].removesuffix(".py")
        for top, *rest in imports(path):
            assert top != "jax", path
            assert top not in ("nox", "invoke") or own in ADAPTERS, path
            if top == "accelci" and rest[0] != own:
                assert layer(rest[0]) <= layer(own), (path, rest)
                assert not {own, rest[0]} <= FEATURES, (path, rest)


def test_the_plugin_stands_apart():
    for path in (REPO / "ci/accelci_pytest").rglob("*.py"):
        for name in imports(path):
            assert name[0] != "accelci", path
            assert "_src" not in name or path.name == "jax_internals.py", path


@pytest.mark.parametrize(
    ("heading", "table"),
    [
        ("Settings", config.Settings),
        ("Flavors", config.Flavor),
        ("Runners", ci.Runner),
        ("Matrix", ci.Matrix),
        ("CUDA builds", cuda.CudaBuild),
        ("Clusters", cluster.Cluster),
        ("Steps", cluster.Step),
        ("GKE", gke.Gke),
    ],
)
def test_the_reference_has_every_key_and_no_other(heading, table):
    section = re.search(rf"\n#+ {heading}\n(.*?)\n#", REFERENCE, re.S)[1]
    first_cells = " ".join(re.findall(r"^\|([^|]*)", section, re.M))
    assert set(re.findall("`(.*?)`", first_cells)) == set(
        map(values.key_name, values.field_types(table))
    )


def test_the_reference_has_every_task_and_option():
    tasks = REFERENCE.partition("## Exit codes")[0]
    for command in COMMANDS.values():
        (row,) = re.findall(rf"^\|[^|]*`{command.name}[ `].*", tasks, re.M)
        named = [name for name, default in command.defaults.items() if default is not REQUIRED]
        options = {f"--{values.key_name(name)}" for name in named}
        assert set(re.findall(r"--\w[\w-]*", row)) == options, command.name


def test_the_reference_has_every_variable_and_exit_code():
    rows = re.findall(r"^\| `([A-Z_0-9]+)` \| `([a-z0-9-]+)` \|$", REFERENCE, re.M)
    assert dict(rows) == {name: values.key_name(key) for name, key in LEGACY_VARIABLES.items()}
    cells = " ".join(re.findall(r"^\| ([0-9, ]+) \|", REFERENCE, re.M))
    raised = [errors.CheckFailed(), errors.UsageError(), errors.Unavailable()]
    raised += map(errors.Interrupted, (signal.SIGHUP, signal.SIGINT, signal.SIGTERM))
    assert re.findall("[0-9]+", cells) == ["0", *(str(error.exit_code) for error in raised)]


def test_every_link_in_the_manual_leads_somewhere():
    for page in (REPO / "README.md", *REPO.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [title.replace(" ", "-") for title in titles], (page, anchor)
