"""The rules of docs/architecture.md hold for the source."""

import ast
import graphlib
import re
import sys
from collections import Counter

import pytest

from accelci.accelerators import ACCELERATORS
from accelci.ci_providers import CI_PROVIDERS, WITH_WORKFLOWS
from accelci.config.cluster_providers import CLUSTER_PROVIDERS
from support.scratch import REPO

ADAPTERS = {"sessions", "tasks", "cli", "commands", "__main__"}
FEATURES = {"flavors", "testrun", "cost", "changes", "cudart", "workflow", "cluster", "pools"}
MODULES = {
    ".".join(path.relative_to(REPO / "ci").with_suffix("").parts).removesuffix(
        ".__init__"
    ): ast.parse(path.read_text())
    for path in (REPO / "ci").rglob("*.py")
}


def is_in(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def nodes(package, kind):
    for module, tree in MODULES.items():
        if is_in(module, package):
            yield from ((module, node) for node in ast.walk(tree) if isinstance(node, kind))


def imports(package):
    """Yield each module with each name that it imports, at the top or inside a function."""
    for module, node in nodes(package, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from ((module, prefix + alias.name) for alias in node.names)


def own_imports():
    for module, name in (*imports("accelci"), *imports("accelci_pytest")):
        source = name if name in MODULES else name.rpartition(".")[0]
        if source in MODULES:
            yield module, source


def part(module):
    return ".".join(module.split(".")[:2])


def layer(module):
    name = part(module).partition(".")[2]
    return 3 if name in ADAPTERS else 2 if name == "jobs" else 1 if name in FEATURES else 0


def test_imports_point_down():
    for module, name in imports("accelci"):
        assert not is_in(name, "jax"), module
        assert not is_in(name, "nox") or module == "accelci.sessions", module
        assert not is_in(name, "invoke") or module == "accelci.tasks", module
        if is_in(name, "accelci") and part(name) != part(module):
            assert layer(name) <= layer(module), (module, name)
            assert not layer(name) == layer(module) == 1, (module, name)


@pytest.mark.parametrize("unit", [str, part], ids=["modules", "packages"])
def test_there_is_no_cycle(unit):
    graph = graphlib.TopologicalSorter()
    for module, source in own_imports():
        if unit(module) != unit(source):
            graph.add(unit(module), unit(source))
    graph.prepare()  # Raises an error that lists the cycle, if there is one.
    assert graph.is_active()


def test_the_two_sides_share_only_the_protocol():
    allowed = {
        *sys.stdlib_module_names,
        "accelci_pytest",
        "pytest",
        "xdist",
        "execnet",
        "jax",
        "jaxlib",
        "numpy",
    }
    for module, name in imports("accelci_pytest"):
        assert name.partition(".")[0] in allowed, (module, name)
        if is_in(module, "accelci_pytest.protocol"):
            assert is_in(name, "accelci_pytest.protocol", *sys.stdlib_module_names), name
    for module, source in own_imports():
        if is_in(module, "accelci") and is_in(source, "accelci_pytest"):
            assert source == "accelci_pytest" or is_in(source, "accelci_pytest.protocol"), module
        parts = {part(module), part(source)}
        assert parts != {"accelci_pytest.suite", "accelci_pytest.simulation"}, module


def test_private_jax_names_are_in_one_place():
    """A name counts whether it is imported, reached as an attribute or given as text."""
    mentions = [*imports("accelci_pytest")]
    mentions += [(m, ast.unparse(node)) for m, node in nodes("accelci_pytest", ast.Attribute)]
    mentions += [(m, str(node.value)) for m, node in nodes("accelci_pytest", ast.Constant)]
    users = {module for module, name in mentions if re.match(r"jax\._[a-z]|jaxlib\.", name)}
    assert users
    assert all(is_in(module, "accelci_pytest.simulation.jax_internals") for module in users), users


LITERAL_OR_CONSTANT = r"(?<=^')[\w-]+(?='$)|^[A-Z_]+(?=$|\.name$)"


def words_that_decide(node):
    if isinstance(node, ast.Dict):
        keys = [key.value for key in node.keys if isinstance(key, ast.Constant)]
        return keys if len(keys) == len(node.keys) else []
    operands = [node.value] if isinstance(node, ast.MatchValue) else [node.left, *node.comparators]
    items = [item for operand in operands for item in getattr(operand, "elts", [operand])]
    return [
        word for text in map(ast.unparse, items) for word in re.findall(LITERAL_OR_CONSTANT, text)
    ]


@pytest.mark.parametrize(
    ("names", "homes"),
    [
        ({*ACCELERATORS, "TPU", "CPU"}, ["accelci.accelerators"]),
        ({provider.name for provider in CI_PROVIDERS}, ["accelci.ci_providers"]),
        ({*CLUSTER_PROVIDERS, "LOCAL_PROVIDER"}, ["accelci.config.cluster_providers"]),
    ],
    ids=["accelerators", "CI providers", "cluster providers"],
)
def test_nothing_else_compares_a_kinds_name(names, homes):
    for module, node in nodes("accelci", ast.Compare | ast.MatchValue | ast.Dict):
        found = names.intersection(words_that_decide(node))
        # One such key in a dict may be a coincidence, but two make a second table of kinds.
        allowed = 1 if isinstance(node, ast.Dict) else 0
        assert len(found) <= allowed or is_in(module, *homes), (module, node.lineno, found)


def test_only_a_ci_providers_module_knows_its_variables():
    variables = {name for provider in CI_PROVIDERS for name in provider.job_variables}
    for provider in WITH_WORKFLOWS.values():
        variables |= {provider.marker_variable, provider.commit_variable, provider.run_variable}
    for module, node in nodes("accelci", ast.Constant):
        assert node.value not in variables or is_in(module, "accelci.ci_providers"), module


def test_each_class_name_has_one_meaning_and_no_import_needs_an_alias():
    packages = ("accelci", "accelci_pytest")
    classes = Counter(node.name for p in packages for _, node in nodes(p, ast.ClassDef))
    assert [name for name, count in classes.items() if count > 1] == []
    aliases = [(m, node.asname) for p in packages for m, node in nodes(p, ast.alias) if node.asname]
    assert [pair for pair in aliases if pair[1] not in ("np", "jnp", "tomllib")] == []
