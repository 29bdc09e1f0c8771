"""Take each package that a project ties to an index from that index, whoever requires it.

uv ties a package to an index only through a requirement in a pyproject.toml. So it gets a
throwaway one, which requires the tied packages that the resolution turns out to need.
"""

import contextlib
import dataclasses
import datetime
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import tomli_w
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelci import files
from accelci.errors import UsageError
from accelci.flavors import lockfile, uv_settings
from accelci.flavors.lockfile import Entry
from accelci.flavors.uv import Uv
from accelci.flavors.uv_settings import Table

Ties = Mapping[str, Table]  # The table of each package's index, by the package's name.


@contextlib.contextmanager
def requiring(requirements: Sequence[str], ties: Ties) -> Iterator[list[Path]]:
    """Yield the arguments that make uv take each of the requirements from its index."""
    if not requirements:
        yield []
        return
    names = [canonicalize_name(Requirement(line).name) for line in requirements]
    indexes: dict[str, Table] = {}
    sources = {}
    for name in names:
        label = ties[name]["name"]
        # Two members of a workspace may give one name to different indexes.
        if indexes.get(label, ties[name])["url"] != ties[name]["url"]:
            label = f"{label}-{name}"
        indexes[label], sources[name] = ties[name] | {"name": label}, {"index": label}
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
    other_bounds: Sequence[str] = (),
) -> tuple[str, dict[str, Entry]]:
    """Return uv's output, and the entries that replace its lines for some packages.

    `lists` has the lines for uv's --overrides, --constraints and --excludes. `other_bounds` are
    the lines of the files among `args`.
    """
    overrides = {name: list[str]() for name in ties} | _by_name(lists.get("overrides", ()))
    scoped = uv_settings.scoped(uv.uv_project.settings, "override-dependencies")
    names = _by_name([line for override in scoped for line in override.get("dependencies", ())])
    if both := names.keys() & ties.keys():
        raise UsageError(
            f"uv's override-dependencies has {min(both)} for one package alone, and uv cannot keep "
            "it to its index then. Override it for all packages."
        )
    needed: set[str] = set()
    chosen: dict[str, Entry] = {}
    constraints = _by_name([*lists.get("constraints", ()), *other_bounds])
    bounds = {name: [Requirement(line) for line in constraints.get(name, ())] for name in ties}
    options = [arg for arg in args if str(arg).startswith("--resolution")]
    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
        folder = Path(scratch)
        # Until a tied package is known to be needed, a placeholder keeps uv from looking for it.
        wheels = {name: _placeholder(folder, name, _fitting_version(bounds[name])) for name in ties}
        while True:
            replaced = [
                line for name, own in overrides.items() if name not in wheels for line in own
            ]
            replaced += [_as_override(name, path, overrides[name]) for name, path in wheels.items()]
            files_of_lists = _as_files({**lists, "overrides": replaced}, folder)
            with requiring(sorted(needed), ties) as pyproject:
                text = uv.compile(lines, *pyproject, *args, *files_of_lists, as_of=as_of, goal=goal)
            found = [n for n in wheels.keys() - chosen.keys() if f"\n{n} @ " in f"\n{text.stdout}"]
            if not found:
                return text.stdout, chosen
            for name in found:
                if overrides[name]:  # An override would replace the requirement that ties it.
                    wanted = [*overrides[name], *(str(b) for b in bounds[name] if not b.url)]
                    chosen[name], metadata = _resolve_alone(uv, name, wanted, options, ties, as_of)
                    wheels[name] = _placeholder(folder, name, str(chosen[name].version), metadata)
                else:
                    needed.add(name)
                    del wheels[name]


def _by_name(lines: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for line in lines:
        with contextlib.suppress(InvalidRequirement):  # A file also has options and paths.
            found.setdefault(canonicalize_name(Requirement(line).name), []).append(line)
    return found


def _fitting_version(constraints: Sequence[Requirement]) -> str:
    """Choose a version for a placeholder wheel, which has to meet the constraints too."""
    bounds = [bound for each in constraints for bound in each.specifier]
    named = [bound.version.removesuffix(".*") for bound in bounds]
    versions = [*named, *(f"{Version(v).base_version}.0.0.1" for v in named), "0"]
    return max(versions, key=lambda version: sum(b.contains(version, True) for b in bounds))


def _as_override(name: str, wheel: Path, own: Sequence[str]) -> str:
    """Return an override to the wheel, with the extras and markers of the project's overrides."""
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


def _resolve_alone(
    uv: Uv,
    name: str,
    requirements: Sequence[str],
    options: Sequence[str | Path],
    ties: Ties,
    as_of: datetime.date | None,
) -> tuple[Entry, str]:
    """Choose one package from its index. Return its entry for the lock, and its metadata."""
    goal = f"find {name} on the index {ties[name]['name']}"
    with requiring(requirements, ties) as pyproject:
        output = uv.compile(
            [], *pyproject, *options, "--no-deps", "--generate-hashes", as_of=as_of, goal=goal
        )
    (entry,) = lockfile.parse(output.stdout, "uv's output").entries
    with (
        requiring([entry.requirement], ties) as pyproject,
        tempfile.TemporaryDirectory(prefix="accelci-") as target,
    ):
        uv.pip("sync", *pyproject, "--target", target, goal=goal)
        metadata = files.read_text(next(Path(target).glob("*.dist-info/METADATA")))
    return dataclasses.replace(entry, index=ties[name]["name"]), metadata


def _placeholder(folder: Path, name: str, version: str, metadata: str = "") -> Path:
    """Write a wheel that has nothing but metadata."""
    stem = f"{name.replace('-', '_')}-{version}"
    path = Path(tempfile.mkdtemp(dir=folder), f"{stem}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        empty = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata or empty)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
