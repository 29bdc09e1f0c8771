"""Gather and check all that a venv is resolved from, before the resolver runs."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from accelci import config, files, redact
from accelci.accelerators import Accelerator
from accelci.errors import UsageError, suggestion
from accelci.flavors import groups, lockfile, package, uv_lock, uv_project, uv_settings
from accelci.flavors.interpreter import Interpreter
from accelci.flavors.uv import Uv
from accelci.flavors.uv_project import UvProject

_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[=\s]*(\S.*)")
_SOURCE = re.compile(r"(-i|-f|--index-url|--extra-index-url|--find-links)[=\s]*(\S.*)")


@dataclass(frozen=True)
class Inputs:
    uv: Uv
    flavor_name: str
    flavor: config.Flavor
    accelerator: Accelerator
    package: package.Package | None
    requirement_files: tuple[Path, ...]
    file_lines: tuple[str, ...]  # The lines of `requirement_files`, and of what those include.
    required_lines: tuple[str, ...]  # `file_lines` without the lines of constraints files.
    groups: dict[str, object]
    locked: Mapping[str, str]  # Each package's version specifier from uv.lock.
    has_libtpu: bool = True  # If false, libtpu is left out, even where a package requires it.

    @property
    def project(self) -> config.Project:
        return self.uv.project

    @property
    def uv_project(self) -> UvProject:
        return self.uv.uv_project

    @property
    def _extras_and_groups(self) -> list[str]:
        extras: set[str] = set()
        if self.package:
            extras = self.package.metadata.with_included(self.interpreter, self.extras)
        chosen = self.project.settings.dependency_groups
        return [*extras, *groups.with_included(self.groups, chosen)]

    @property
    def ties(self) -> dict[str, uv_settings.Table]:
        """Map each package that the project ties to an index to that index."""
        return self.uv_project.ties(self.interpreter.markers, self._extras_and_groups)

    @property
    def constraint_lines(self) -> list[str]:
        return list((Counter(self.file_lines) - Counter(self.required_lines)).elements())

    @property
    def locations(self) -> dict[str, str]:
        """Map workspace members, and packages with a path, git or URL source, to their URLs."""
        sources = self.uv_project.chosen_sources(self.interpreter.markers, self._extras_and_groups)
        found = {name: folder.as_uri() for name, folder in self.uv_project.members.items()}
        return found | {n: url for n, s in sources.items() if (url := uv_project.url_of(s))}

    @property
    def interpreter(self) -> Interpreter:
        return self.uv.interpreter

    @property
    def is_jax_itself(self) -> bool:
        return bool(
            self.package and self.package.is_installed and self.package.metadata.name == "jax"
        )

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.project.settings.dependencies + self.flavor.dependencies

    @property
    def extras(self) -> tuple[str, ...]:
        return self.project.extras(self.accelerator)

    @property
    def source_options(self) -> list[str]:
        """List the index options in the requirements files. A lock leaves them out."""
        return [line for line in self.file_lines if _SOURCE.fullmatch(line)]

    def package_requirements(self) -> list[Requirement]:
        if self.package is None:
            return []
        return self.package.metadata.requirements(self.interpreter, self.extras)

    def group_lines(self) -> list[str]:
        return groups.lines(self.groups, self.project.settings.dependency_groups)

    def direct_requirements(self) -> list[Requirement]:
        """List what the project itself asks for, on this Python and platform."""
        lines = [*self.dependencies, *self.file_lines, *self.group_lines()]
        return self.package_requirements() + self.applicable(lines)

    def applicable(self, lines: Iterable[str]) -> list[Requirement]:
        """Parse the lines that are requirements, and keep those for this Python and platform."""
        found = []
        for line in lines:
            with contextlib.suppress(InvalidRequirement):
                requirement = Requirement(line)
                if not requirement.marker or requirement.marker.evaluate(self.interpreter.markers):
                    found.append(requirement)
        return found

    def declared(self, name: str) -> list[Requirement]:
        """List the project's direct requirements of one package."""
        return [r for r in self.direct_requirements() if canonicalize_name(r.name) == name]

    def declared_bounds(self, name: str) -> SpecifierSet:
        return SpecifierSet(",".join(str(r.specifier) for r in self.declared(name)))

    @property
    def digest(self) -> str:
        """Return a digest that changes when a stored lock no longer fits the project."""
        flavor = self.flavor
        parts = [
            *sorted(map(str, self.package_requirements())),
            *self.dependencies,
            *(line for line in self.file_lines if not _SOURCE.fullmatch(line)),
            repr(self.groups),
            str(self.project.settings.oldest_libtpu_weeks) if flavor.libtpu == "oldest" else "",
            f"{flavor.jax} {flavor.jaxlib} {flavor.libtpu} {flavor.nightly_date} {flavor.wheels}",
        ]
        if flavor.takes_lowest:
            parts.append(flavor.resolution)
        own = self.uv_project
        parts += [f"override {requirement}" for requirement in own.overrides]
        parts += [f"constraint {requirement}" for requirement in own.constraints]
        parts += [f"locked {name}{versions}" for name, versions in self.locked.items()]
        return hashlib.sha256(redact.urls("\n".join(parts)).encode()).hexdigest()[:16]

    @property
    def uv_digest(self) -> str:
        """Return a digest of the uv settings that `digest` leaves out. A lock may lack it."""
        tied = {name: index["name"] for name, index in self.ties.items()}
        for name, url in self.locations.items():  # Another checkout must get the same digest.
            if url.startswith("file://"):
                path = unquote(url.removeprefix("file://"))
                tied[name] = os.path.relpath(path, self.project.root)
            else:
                tied[name] = redact.urls(url)
        text = json.dumps(
            [uv_settings.choices(self.uv_project.settings), tied], sort_keys=True, default=str
        )
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def has_lower_bound(requirement: Requirement) -> bool:
    operators = {bound.operator for bound in requirement.specifier}
    return bool(requirement.url or operators & {">=", ">", "==", "===", "~="})


def gather(uv: Uv, flavor_name: str, accelerator: Accelerator) -> Inputs:
    project = uv.project
    flavor = project.flavor(flavor_name, accelerator)
    paths = tuple(project.root / p for p in project.settings.requirements + flavor.requirements)

    def lines(with_constraints: bool) -> tuple[str, ...]:
        seen: set[Path] = set()
        return tuple(line for path in paths for line in _lines(path, seen, with_constraints))

    own = uv.uv_project
    resolution = own.settings.get("resolution", "highest")
    if resolution != "highest" and not (flavor.takes_lowest or project.settings.uv_lock):
        flavor = dataclasses.replace(flavor, resolution=resolution)
    file_lines = lines(with_constraints=True)
    for line in file_lines:
        if (source := _SOURCE.fullmatch(line)) and source[1] in ("-i", "--index-url"):
            uv.use_default_index_of_project(os.path.expandvars(source[2]))
    uv_settings.check_environments(own.settings, uv.interpreter.markers)
    follows_uv_lock = project.settings.uv_lock and not flavor.takes_lowest
    return Inputs(
        uv=uv,
        flavor_name=flavor_name,
        flavor=flavor,
        accelerator=accelerator,
        requirement_files=paths,
        file_lines=file_lines,
        required_lines=lines(with_constraints=False),
        package=package.find(uv, project.extras(accelerator)),
        groups=_groups(project, own.root),
        locked=uv_lock.pins(own.root, uv.interpreter) if follows_uv_lock else {},
    )


def lines_of(path: Path) -> list[str]:
    return list(_lines(path, set(), with_constraints=False))


def _lines(path: Path, seen: set[Path], with_constraints: bool) -> Iterator[str]:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    for _, line in lockfile.logical_lines(files.read_text(path)):
        include, source = _INCLUDE.fullmatch(line), _SOURCE.fullmatch(line)
        if include and "://" not in include[1]:
            if with_constraints or not line.startswith(("-c", "--constraint")):
                included = path.parent / os.path.expandvars(include[1])
                yield from _lines(included, seen, with_constraints)
        elif source and (path.parent / source[2]).exists():
            yield f"{source[1]} {(path.parent / source[2]).resolve().as_uri()}"
        elif not line.startswith("#"):
            yield re.sub(r"\s+--hash[=\s]\S+", "", line)


def _groups(project: config.Project, workspace: Path) -> dict[str, object]:
    if not project.settings.dependency_groups:
        return {}
    found = groups.read(package.folder_of(project), workspace)
    for name in project.settings.dependency_groups:
        if canonicalize_name(name) not in found:
            place = project.place("dependency_groups")
            raise UsageError(f"{place}: there is no group {name!r}. {suggestion(name, found)}")
    return found
