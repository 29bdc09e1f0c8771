"""Read what a project says about where its requirements come from."""

import glob
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelci import config, files
from accelci.errors import UsageError
from accelci.flavors import poetry_sources, uv_settings
from accelci.flavors.uv_settings import Table, list_in, tool_table


@dataclass(frozen=True)
class UvProject:
    root: Path  # The workspace's root, or else the package's own folder.
    members: Mapping[str, Path]  # The packages of its workspace.
    sources: Mapping[str, list[Table]]  # Here a `path` is absolute, and an `index` is its table.
    settings: Table
    overrides: tuple[Requirement, ...]  # Without those that are scoped to one package.
    constraints: tuple[Requirement, ...]

    def chosen_sources(
        self, markers: Mapping[str, str], chosen: Collection[str]
    ) -> dict[str, Table]:
        """Map each package to its source for this Python and the chosen extras and groups."""

        def applies(source: Table) -> bool:
            try:
                marker = Marker(source["marker"]) if "marker" in source else None
                extras = ("", *chosen)
                return not marker or any(marker.evaluate({**markers, "extra": e}) for e in extras)
            except (InvalidMarker, TypeError) as error:
                raise UsageError(f"uv's `sources` has a bad marker: {error}") from None

        def scope(source: Table) -> str:
            return canonicalize_name(str(source.get("extra") or source.get("group") or ""))

        # uv locks all extras and groups together, so a source of one holds for the others too,
        # unless they are declared to conflict.
        conflicting = _names_in(self.settings.get("conflicts"))
        own = {"", *map(canonicalize_name, chosen)}
        fitting = [(n, s) for n, each in self.sources.items() for s in each if applies(s)]
        shared = {name: source for name, source in fitting if scope(source) not in conflicting}
        return shared | {name: source for name, source in fitting if scope(source) in own}

    def ties(self, markers: Mapping[str, str], chosen: Collection[str]) -> dict[str, Table]:
        """Map each package that is tied to an index to that index, except JAX's own packages."""
        sources, of_flavor = self.chosen_sources(markers, chosen), set(uv_settings.jax_packages())
        return {n: s["index"] for n, s in sources.items() if "index" in s and n not in of_flavor}

    def is_virtual(self, folder: Path) -> bool:
        """Tell whether a folder has `package = false`, so uv installs only its dependencies."""
        sources = (source for each in self.sources.values() for source in each)
        said = (
            s["package"] for s in sources if s.get("path") == folder.resolve() and "package" in s
        )
        return next(said, tool_table(folder).get("package")) is False

    def indexes_for(self, name: str) -> list[Table]:
        """List every index that some source of a package names, whatever its conditions."""
        return [source["index"] for source in self.sources.get(name, ()) if "index" in source]


def url_of(source: Mapping[str, Any]) -> str | None:
    keys = ("subdirectory", "path", "lfs") if "git" in source else ("subdirectory",)
    given = (
        f"{key}={'true' if source[key] is True else source[key]}" for key in keys if source.get(key)
    )
    within = f"#{fragment}" if (fragment := "&".join(given)) else ""
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        return f"git+{source['git']}{f'@{revision}' if revision else ''}{within}"
    if "path" in source:
        return Path(source["path"]).as_uri()
    return f"{source['url']}{within}" if "url" in source else None


def of_dependency(folder: Path) -> UvProject:
    """Read the sources of a local dependency. uv ignores its other settings."""
    root = _workspace(folder)[0]
    sources = dict(_sources(root, root, {})) | dict(_sources(folder, root, {}))
    return UvProject(root, {}, sources, {}, (), ())


def read(project: config.Project) -> UvProject:
    folder = (project.root / project.settings.package_dir).resolve()
    root, folders = _workspace(folder)
    members = {}
    for member in folders:
        if name := config.read_pyproject(member).get("project", {}).get("name"):
            members[str(canonicalize_name(name))] = member
    settings = uv_settings.read(project, root)
    of_poetry = poetry_sources.read(folder)
    if of_poetry.searched and "index" not in project.settings.ignore_uv_settings:
        settings["index"] = [*settings.get("index", ()), *of_poetry.searched]
    # The package's own sources win over its workspace's, and those over other members'.
    sources: dict[str, list[Table]] = {}
    for place in dict.fromkeys([*folders[1:], root, folder]):
        found = _sources(place, root, settings)
        sources |= dict(found) if place in (root, folder) else _in_use(found, place)
    ignored = {
        str(canonicalize_name(n)) for n in list_in(settings, "no-sources-package", str, root)
    }
    sources = {
        name: each
        for name, each in (of_poetry.sources | _with_nested_paths(sources)).items()
        if not settings.get("no-sources") and name not in ignored
    }
    uv_settings.drop_builds_with_sources(settings, sources.keys())
    overrides = _requirements(settings, "override-dependencies", root)
    constraints = _requirements(settings, "constraint-dependencies", root)
    return UvProject(root, members, sources, settings, overrides, constraints)


def _workspace(folder: Path) -> tuple[Path, list[Path]]:
    """Return the workspace's root and its folders, root first. As in uv, the nearest one counts."""
    above = [parent for parent in folder.parents if (parent / "pyproject.toml").is_file()]
    for root in (folder, *above[:1]):
        if (workspace := tool_table(root).get("workspace")) is not None:
            members = _matches(root, list_in(workspace, "members", str, root))
            excluded = _matches(root, list_in(workspace, "exclude", str, root))
            if folder == root or folder in members - excluded:
                return root, [root, *sorted(members - excluded - {root})]
    return folder, []


def _matches(root: Path, patterns: Iterable[str]) -> set[Path]:
    paths = (
        root / name
        for pattern in patterns
        for name in glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
    )
    return {path.resolve() for path in paths if (path / "pyproject.toml").is_file()}


def _sources(folder: Path, root: Path, settings: Table) -> Iterator[tuple[str, list[Table]]]:
    tables = [
        *uv_settings.indexes_of(root),
        *settings.get("index", ()),
        *uv_settings.indexes_of(folder),
    ]
    indexes = {index["name"]: index for index in tables if "name" in index}
    for name, given in tool_table(folder).get("sources", {}).items():
        each = list_in({name: given if isinstance(given, list) else [given]}, name, dict, folder)
        for source in each:
            if "path" in source and "git" not in source:
                source["path"] = (folder / str(source["path"])).resolve()
            if "index" in source:
                if (index := str(source["index"])) not in indexes:
                    raise UsageError(
                        f"uv's `sources` in {files.shown(folder)}/ takes {name} from the index "
                        f"{index!r}, but no [[tool.uv.index]] has that name."
                    )
                source["index"] = indexes[index]
        if each:
            yield canonicalize_name(name), each


def _in_use(sources: Iterable[tuple[str, list[Table]]], folder: Path) -> dict[str, list[Table]]:
    """Keep the sources of what the folder's package requires, or all if that is dynamic."""
    pyproject = config.read_pyproject(folder)
    table = pyproject.get("project", {})
    lists = (
        table.get("dependencies"),
        table.get("optional-dependencies"),
        pyproject.get("dependency-groups"),
    )
    words = _names_in(lists)
    is_dynamic = "dependencies" in table.get("dynamic", ())
    return {name: each for name, each in sources if is_dynamic or name in words}


def _names_in(value: object) -> set[str]:
    return set(map(canonicalize_name, re.findall(r"[\w.-]+", str(value))))


def _with_nested_paths(sources: dict[str, list[Table]]) -> dict[str, list[Table]]:
    """Add the path sources of local dependencies, recursively.

    Otherwise uv would print such a path as it is written, relative to the dependency.
    """
    found = dict(sources)
    for path in (source.get("path") for each in sources.values() for source in each):
        if isinstance(path, Path) and (path / "pyproject.toml").is_file():
            theirs = _in_use(of_dependency(path).sources.items(), path)
            local = {n: each for n, each in theirs.items() if all("path" in s for s in each)}
            found = local | found
    return found if len(found) == len(sources) else _with_nested_paths(found)


def _requirements(table: Table, key: str, folder: Path) -> tuple[Requirement, ...]:
    entries = list_in(table, key, str | dict if key == "override-dependencies" else str, folder)
    try:
        for entry in uv_settings.scoped(table, key):
            list(map(Requirement, list_in(entry, "dependencies", str, folder)))
        return tuple(Requirement(entry) for entry in entries if isinstance(entry, str))
    except InvalidRequirement as error:
        raise UsageError(
            f"uv's `{key}` in {files.shown(folder)}/ has a bad entry: {error}"
        ) from None
