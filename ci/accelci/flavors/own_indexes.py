"""Take each package that a project ties to an index from that index, whoever requires it.

uv ties a package to an index only through a requirement in a pyproject.toml. So it gets a
throwaway one, which requires the tied packages that the resolution turns out to need.
"""

import contextlib
import datetime
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from accelci import files
from accelci.errors import UsageError
from accelci.flavors import lockfile, uv_settings
from accelci.flavors.lockfile import Entry
from accelci.flavors.uv import Uv

Ties = Mapping[str, Mapping[str, Any]]  # Each package's name, and then the table of its index.


@contextlib.contextmanager
def requiring(requirements: Sequence[str], ties: Ties) -> Iterator[list[Path]]:
    """Yield the arguments that make uv require these, each from its index."""
    if not requirements:
        yield []
        return
    names = [canonicalize_name(Requirement(line).name) for line in requirements]
    indexes = {ties[name]["name"]: ties[name] for name in names}
    sources = {name: {"index": ties[name]["name"]} for name in names}
    pyproject = {
        "project": {
            "name": "the-projects-uv-sources",
            "version": "0",
            "dependencies": requirements,
        },
        "tool": {"uv": {"sources": sources, "index": list(indexes.values())}},
    }
    with tempfile.TemporaryDirectory(prefix="accelci-") as folder:
        (path := Path(folder, "pyproject.toml")).write_text(tomli_w.dumps(pyproject), "utf-8")
        yield [path]


def for_lock(entries: Iterable[Entry], ties: Ties) -> contextlib.AbstractContextManager[list[Path]]:
    tied = (entry for entry in entries if entry.name in ties and entry.version and not entry.source)
    return requiring([entry.requirement for entry in tied], ties)


def resolve(
    uv: Uv,
    ties: Ties,
    lines: Sequence[str],
    args: Sequence[str | Path],
    lists: Mapping[str, Sequence[str]],
    as_of: datetime.date | None,
    goal: str,
) -> tuple[str, dict[str, Entry]]:
    """Return uv's output, and the entries that replace its lines for some packages.

    `lists` has the lines for uv's --overrides, --constraints and --excludes.
    """
    overrides = {name: list[str]() for name in ties} | _by_name(lists.get("overrides", ()))
    settings = uv.uv_project.settings
    needed = {
        str(canonicalize_name(Requirement(line).name))
        for override in uv_settings.scoped(settings, "override-dependencies")
        for line in override.get("dependencies", ())
    } & ties.keys()
    if twice := [name for name in needed if overrides[name]]:
        raise UsageError(
            f"uv's override-dependencies has {twice[0]} both for one package and for all. accelci "
            "cannot keep it to its index then. Remove one of the two."
        )
    chosen: dict[str, Entry] = {}
    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
        # Until a tied package is known to be needed, an empty wheel keeps uv from looking for it.
        wheels = {name: _wheel(Path(scratch), name, "0", "") for name in ties.keys() - needed}
        while True:
            replaced = [
                line for name, own in overrides.items() if name not in wheels for line in own
            ]
            replaced += [_as_override(name, path, overrides[name]) for name, path in wheels.items()]
            files_of_lists = _as_files({**lists, "overrides": replaced}, Path(scratch))
            with requiring(sorted(needed), ties) as pyproject:
                text = uv.compile(lines, *pyproject, *args, *files_of_lists, as_of=as_of, goal=goal)
            found = [n for n in wheels.keys() - chosen.keys() if f"\n{n} @ " in f"\n{text.stdout}"]
            if not found:
                return text.stdout, chosen
            for name in found:
                if overrides[name]:  # An override would replace the requirement that ties it.
                    chosen[name], metadata = _alone(uv, name, overrides[name], ties, as_of)
                    wheels[name] = _wheel(Path(scratch), name, str(chosen[name].version), metadata)
                else:
                    needed.add(name)
                    del wheels[name]


def _by_name(lines: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for line in lines:
        found.setdefault(canonicalize_name(Requirement(line).name), []).append(line)
    return found


def _as_override(name: str, wheel: Path, own: Sequence[str]) -> str:
    """Keep the extras and markers of the project's own overrides."""
    parsed = list(map(Requirement, own))
    extras = ",".join(sorted({extra for each in parsed for extra in each.extras}))
    markers = " or ".join(f"({each.marker})" for each in parsed)
    has_markers = parsed and all(each.marker for each in parsed)
    return f"{name}[{extras}] @ {wheel.as_uri()}" + (f" ; {markers}" if has_markers else "")


def _as_files(lists: Mapping[str, Sequence[str]], folder: Path) -> Iterator[str]:
    for option, content in lists.items():
        if content:
            (path := folder / option).write_text("\n".join(content), encoding="utf-8")
            yield f"--{option}={path.as_uri()}"  # uv splits a plain path at spaces.


def _alone(
    uv: Uv, name: str, requirements: Sequence[str], ties: Ties, as_of: datetime.date | None
) -> tuple[Entry, str]:
    """Choose one package from its index. Return its entry for the lock, and its metadata."""
    goal = f"find {name} on the index {ties[name]['name']}"
    with requiring(requirements, ties) as pyproject:
        output = uv.compile(
            [], *pyproject, "--no-deps", "--generate-hashes", as_of=as_of, goal=goal
        )
    (entry,) = lockfile.parse(output.stdout, "uv's output").entries
    with (
        requiring([entry.requirement], ties) as pyproject,
        tempfile.TemporaryDirectory(prefix="accelci-") as target,
    ):
        uv.pip("sync", *pyproject, "--target", target, goal=goal)
        return entry, files.read_text(next(Path(target).glob("*.dist-info/METADATA")))


def _wheel(folder: Path, name: str, version: str, metadata: str) -> Path:
    """Write a wheel that has nothing but metadata."""
    stem = f"{name.replace('-', '_')}-{version}"
    path = Path(tempfile.mkdtemp(dir=folder), f"{stem}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        empty = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata or empty)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
