"""Read a project's dependency groups: standard ones, Poetry's and uv's dev-dependencies."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from accelci import config
from accelci.flavors import poetry


def standard(folder: Path) -> dict[str, object]:
    table = config.read_pyproject(folder).get("dependency-groups", {})
    return {canonicalize_name(name): group for name, group in table.items()}


def read(folder: Path, workspace: Path) -> dict[str, object]:
    """Return the groups of a folder and of its workspace's root, by name.

    If names clash, the folder's group wins over the root's, and a standard one over other forms.
    """
    pyproject = config.read_pyproject(folder)
    found = read(workspace, workspace) if workspace != folder else {}
    if older := pyproject.get("tool", {}).get("uv", {}).get("dev-dependencies"):
        found["dev"] = older
    found |= {canonicalize_name(n): lines for n, lines in poetry.groups(pyproject, folder).items()}
    return found | standard(folder)


def lines(groups: Mapping[str, object], names: Iterable[str]) -> list[str]:
    """List the requirements of these groups, and of those that they include."""
    items = (item for name in with_included(groups, names) for item in _items(groups, name))
    return [str(item) for item in items if not isinstance(item, dict)]


def with_included(groups: Mapping[str, object], names: Iterable[str]) -> list[str]:
    found, pending = list[str](), list(names)
    while pending:
        if (name := canonicalize_name(pending.pop())) not in found:
            found.append(name)
            includes = [item for item in _items(groups, name) if isinstance(item, dict)]
            pending += [str(item.get("include-group")) for item in includes]
    return found


def _items(groups: Mapping[str, object], name: str) -> list[object]:
    return group if isinstance(group := groups.get(name), list) else []
