"""Read a project's uv settings, pass on those that apply, and warn of those that cannot."""

import contextlib
import datetime
import functools
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

import msgspec
from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name

from accelci import config, files, log
from accelci.accelerators import ACCELERATORS
from accelci.errors import UsageError

# Passed to uv unchanged.
_INDEXES = ("index", "index-url", "extra-index-url", "find-links", "no-index")
_SOURCES = " ".join([*_INDEXES, "index-strategy", "torch-backend"])
_CHOICES = """dependency-metadata exclude-dependencies exclude-newer exclude-newer-package
    prerelease prerelease-package no-sources no-sources-package"""
_BUILDS = """build-constraint-dependencies config-settings config-settings-package
    extra-build-dependencies extra-build-variables offline http-proxy https-proxy no-proxy"""
# Translated by accelci.
_TRANSLATED = """constraint-dependencies override-dependencies resolution sources workspace package
    dev-dependencies pip no-binary no-binary-package no-build no-build-package only-binary"""
# No effect on which packages one Python on one platform gets.
_HARMLESS = """add-bounds allow-insecure-host audit build-backend cache-dir cache-keys check-url
    compile-bytecode concurrent-builds concurrent-downloads concurrent-installs conflicts
    default-groups dependency-groups environments keyring-provider link-mode managed native-tls
    no-cache preview preview-features publish-url pypy-install-mirror python-downloads
    python-downloads-json-url python-install-mirror python-preference reinstall reinstall-package
    required-version system-certs trusted-publishing upgrade"""
_PASSED_ON = f"{_SOURCES} {_CHOICES} {_BUILDS}".split()
_APPLIED = [*_PASSED_ON, *_TRANSLATED.split()]
_FOR_ALL_PLATFORMS = ("required-environments", "fork-strategy")
_NOT_APPLIED = {
    "no-build-isolation": "would need a venv before the lock. Use extra-build-dependencies",
    "no-build-isolation-package": "would need a venv before the lock. Use extra-build-dependencies",
    "upgrade-package": "is for updating uv.lock. Put its bounds in constraint-dependencies",
}
# The keys of `[tool.uv]` that still apply when a uv.toml masks that table.
_OF_THE_PROJECT = [
    "index",
    "constraint-dependencies",
    "override-dependencies",
    "exclude-dependencies",
    "build-constraint-dependencies",
    "required-environments",
]

Table = dict[str, Any]
_Metadata = TypedDict("_Metadata", {"requires-dist": list[str]}, total=False)
# The types of the settings that accelci reads itself. uv checks the others.
_SHAPES: dict[str, Any] = {
    "dependency-metadata": list[_Metadata],
    "environments": str | list[str],
    "exclude-dependencies": list[str | Table],
    "exclude-newer-package": Table,
    "extra-build-dependencies": dict[str, list[str | Table]],
    "no-binary-package": list[str],
    "no-build-package": list[str],
    "prerelease-package": Table,
    "resolution": Literal["highest", "lowest", "lowest-direct"],
}


def tool_table(folder: Path) -> Table:
    return dict(config.read_pyproject(folder).get("tool", {}).get("uv", {}))


def list_in(table: Mapping[str, Any], key: str, kind: Any, folder: Path) -> list[Any]:
    items = table.get(key, [])
    if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
        noun = "tables" if kind is dict else "strings"
        raise UsageError(f"uv's `{key}` in {files.shown(folder)}/ must be a list of {noun}.")
    return items


def read(project: config.Project, workspace: Path) -> Table:
    """Return the settings that uv finds for a workspace, without those that config ignores."""
    folder = next(filter(_has_settings, [workspace, *workspace.parents]), workspace)
    file, own = folder / "uv.toml", tool_table(workspace)
    table = config.read_toml(file) if file.exists() else tool_table(folder)
    if not isinstance(pip := table.get("pip", {}), dict):
        raise UsageError(f"uv's settings in {files.shown(folder)}/: `pip` must be a table.")
    # `uv sync` ignores the `pip` table, so its indexes count only if the project names no others.
    names_indexes = any(key in table or key in own for key in _INDEXES)
    of_pip = {key: pip[key] for key in _INDEXES if key in pip and not names_indexes}
    ignored = project.settings.ignore_uv_settings
    if "pip" not in ignored:
        for key in pip.keys() & (_APPLIED - of_pip.keys()):
            warn(f"pip.{key}", "is for `uv pip` alone, and accelci follows `uv sync`", "pip")
        table = table | of_pip
    table = _with_absolute_paths(table, folder)
    if folder != workspace or file.exists():
        kept = _with_absolute_paths({k: own[k] for k in _OF_THE_PROJECT if k in own}, workspace)
        names = {index.get("name") for index in table.get("index", ())}
        others = [index for index in kept.get("index", ()) if index.get("name", "") not in names]
        table = kept | table | {"index": [*table.get("index", ()), *others]}
    table = {key: value for key, value in table.items() if key not in ignored}
    for key in table.keys() & _SHAPES.keys():
        try:
            msgspec.convert(table[key], _SHAPES[key])
        except msgspec.ValidationError as error:
            raise UsageError(f"uv's `{key}` in {files.shown(folder)}/: {error}.") from None
    _warn_of_unapplied(table, project.settings.uv_lock)
    return table


def _warn_of_unapplied(table: Table, follows_uv_lock: bool) -> None:
    for key in filter(table.get, table):
        if key in _FOR_ALL_PLATFORMS:
            if not follows_uv_lock:
                warn(key, "is for a lock of all platforms. Set uv-lock = true to get its versions")
        elif key in _NOT_APPLIED:
            warn(key, _NOT_APPLIED[key])
        elif key not in (*_APPLIED, *_HARMLESS.split()):
            warn(key, "is unknown to accelci")


def _has_settings(folder: Path) -> bool:
    with contextlib.suppress(UsageError, OSError):  # uv skips an unreadable file too.
        return (folder / "uv.toml").exists() or bool(tool_table(folder))
    return False


@functools.cache
def warn(setting: str, why: str, key: str | None = None) -> None:
    log.warning(
        f"uv's `{setting}` is not applied: it {why}. "
        f'ignore-uv-settings = ["{key or setting}"] silences this.'
    )


def check_environments(table: Table, markers: Mapping[str, str]) -> None:
    given = table.get("environments", [])
    with contextlib.suppress(InvalidMarker):
        texts = [given] if isinstance(given, str) else given
        if texts and not any(Marker(text).evaluate(dict(markers)) for text in texts):
            warn("environments", "leaves out this Python or platform, so uv itself would refuse")


def drop_builds_with_sources(table: Table, sourced: Collection[str]) -> None:
    """Remove a package's extra-build-dependencies if one of them has a source, and warn.

    uv would look for that build requirement on the default index.
    """
    key = "extra-build-dependencies"
    for package, needs in list(table.get(key, {}).items()):
        lines = [need.get("requirement") if isinstance(need, dict) else need for need in needs]
        names = (re.match(r"[\w.-]*", str(line).strip()) for line in lines)
        if own := [name[0] for name in names if name and canonicalize_name(name[0]) in sourced]:
            warn(
                f"{key}.{package}",
                f"names {own[0]}, whose source accelci cannot give to a build",
                key,
            )
            del table[key][package]


def _with_absolute_paths(table: Table, folder: Path) -> Table:
    def absolute(location: object) -> str:
        text = str(location)
        return text if "://" in text else (folder / text).resolve().as_uri()

    result = dict(table)
    if "index" in table:
        result["index"] = [
            index | {"url": absolute(index["url"])} if "url" in index else index
            for index in list_in(table, "index", dict, folder)
        ]
        if not all(isinstance(index.get("name", ""), str) for index in result["index"]):
            raise UsageError(f"uv's `index` in {files.shown(folder)}/: `name` must be a string.")
    if "index-url" in table:
        result["index-url"] = absolute(table["index-url"])
    for key in table.keys() & {"extra-index-url", "find-links"}:
        result[key] = list(map(absolute, list_in(table, key, str, folder)))
    return result


def indexes_of(folder: Path) -> list[Table]:
    return list(_with_absolute_paths(tool_table(folder), folder).get("index", []))


def has_default_index(table: Table) -> bool:
    return "index-url" in table or any(index.get("default") for index in table.get("index", ()))


def scoped(table: Table, key: str) -> list[Table]:
    """List the overrides or exclusions that hold for the requirements of one package alone."""
    return [entry for entry in table.get(key, ()) if isinstance(entry, dict)]


def added_requirements(table: Table) -> Iterator[str]:
    """Yield the requirements that the project's settings put into other packages' metadata."""
    for override in scoped(table, "override-dependencies"):
        yield from map(str, override.get("dependencies", ()))
    for metadata in scoped(table, "dependency-metadata"):
        yield from map(str, metadata.get("requires-dist", ()))


def jax_packages() -> Iterator[str]:
    """Yield the name of each package that some flavor decides."""
    yield from ("jax", "jaxlib", "libtpu-nightly")
    for accelerator in ACCELERATORS.values():
        for cuda in (12, 13):
            packages = accelerator.jax_packages("linux-x86_64", cuda)
            yield from (*packages.runtimes, *packages.plugins)


def for_uv(table: Table, command: str, as_of: datetime.date | None) -> Table:
    """Return the config for one `uv pip` command. The flavor's own packages are exempt from it."""
    result = {key: table[key] for key in _PASSED_ON if key in table}
    ours = set(jax_packages())
    if overrides := scoped(table, "override-dependencies"):
        result["override-dependencies"] = overrides
    if excluded := result.get("exclude-dependencies"):
        result["exclude-dependencies"] = [
            entry
            for entry in excluded
            if not (isinstance(entry, str) and canonicalize_name(entry) in ours)
        ]
    if "prerelease" in result:
        defaults = dict.fromkeys(ours, "if-necessary")
        result["prerelease-package"] = table.get("prerelease-package", {}) | defaults
    cutoff = f"{as_of}T23:59:59Z" if as_of else None
    if own := result.pop("exclude-newer", None):
        exempt = dict.fromkeys(ours, cutoff or False)
        result["exclude-newer-package"] = table.get("exclude-newer-package", {}) | exempt
        is_earlier = str(own)[4:5] == "-" and str(own) < str(cutoff)  # A date, not a duration.
        cutoff = str(own) if cutoff is None or is_earlier else cutoff
    if cutoff:
        result["exclude-newer"] = cutoff
    if command == "sync":  # The lock's versions are final, and may be newer than a cutoff.
        for key in ("exclude-newer", "exclude-newer-package", "exclude-dependencies"):
            result.pop(key, None)
    # `install` builds the project's own folders.
    return result if command == "install" else result | _formats(table)


def _formats(table: Table) -> Table:
    """Translate no-build and no-binary into `uv pip`'s only-binary and no-binary."""
    formats = {}
    for pip_key, key in (("only-binary", "no-build"), ("no-binary", "no-binary")):
        names = [":all:"] if table.get(key) is True else table.get(f"{key}-package", [])
        if isinstance(table.get(pip_key), list):
            names = [*names, *table[pip_key]]
        if names:
            formats[pip_key] = names
    return {"pip": formats} if formats else {}


def choices(table: Table) -> Table:
    """Return the settings that choose versions, without any address or path."""
    found = {key: table[key] for key in _CHOICES.split() if key in table}
    return found | _formats(table) | {"scoped": scoped(table, "override-dependencies")}


def names_of_choices(table: Table) -> list[str]:
    """List the settings that may be why uv finds no solution."""
    keys = f"{_CHOICES} {_SOURCES} no-build no-build-package no-binary no-binary-package"
    return [key for key in keys.split() if table.get(key)]
