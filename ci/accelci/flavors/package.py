"""Find out whether the project is a package, what its name is and what it requires."""

import email.parser
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelci import config, files
from accelci.errors import UsageError, suggestion
from accelci.flavors.interpreter import Interpreter
from accelci.flavors.uv import Uv


@dataclass(frozen=True)
class Metadata:
    name: str
    requires: tuple[str, ...]
    extras: tuple[str, ...]
    requires_python: str = ""

    def requirements(self, interpreter: Interpreter, extras: Iterable[str]) -> list[Requirement]:
        """List what the package needs with these extras, and with the extras that they include."""
        found = self._with_extras(interpreter, self.with_included(interpreter, extras))
        return [each for each in found if canonicalize_name(each.name) != self.name]

    def with_included(self, interpreter: Interpreter, extras: Iterable[str]) -> set[str]:
        wanted: set[str] = {"", *map(canonicalize_name, extras)}
        own = [
            r
            for r in self._with_extras(interpreter, wanted)
            if canonicalize_name(r.name) == self.name
        ]
        more = {canonicalize_name(extra) for r in own for extra in r.extras} - wanted
        return self.with_included(interpreter, wanted | more) if more else wanted

    def _with_extras(self, interpreter: Interpreter, extras: set[str]) -> list[Requirement]:
        return [
            requirement
            for requirement in map(Requirement, self.requires)
            if not requirement.marker
            or any(requirement.marker.evaluate({**interpreter.markers, "extra": e}) for e in extras)
        ]


@dataclass(frozen=True)
class Package:
    folder: Path
    metadata: Metadata
    install: str  # "editable", "wheel" or "dependencies".

    @property
    def is_installed(self) -> bool:
        return self.install != "dependencies"

    def requirement(self, extras: Iterable[str] = ()) -> str:
        editable = "-e " if self.install == "editable" else ""
        brackets = f"[{names}]" if (names := ",".join(extras)) else ""
        return f"{editable}{self.metadata.name}{brackets} @ {self.folder.as_uri()}"


def parse_metadata(text: str) -> Metadata:
    headers = email.parser.HeaderParser().parsestr(text)
    return Metadata(
        canonicalize_name(headers["Name"]),
        tuple(headers.get_all("Requires-Dist", [])),
        tuple(map(canonicalize_name, headers.get_all("Provides-Extra", []))),
        headers.get("Requires-Python", ""),
    )


def folder_of(project: config.Project) -> Path:
    folder = (project.root / project.settings.package_dir).resolve()
    if not folder.is_dir():
        raise UsageError(f"{project.place('package_dir')}: there is no folder {folder}.")
    return folder


def find(uv: Uv, extras: Iterable[str]) -> Package | None:
    project, folder = uv.project, folder_of(uv.project)
    pyproject = config.read_pyproject(folder)
    install: str = project.settings.install
    guess = _guess_install(folder, pyproject)
    if install == "auto":
        install = guess
    elif install != "none" and guess == "none":
        raise UsageError(
            f'{project.place("install")} is "{install}", but {folder} has no setup.py and no '
            '[project] table. Set package-dir, or install = "none".'
        )
    if install == "editable" and not project.can_be_editable:
        install = "wheel"
    metadata = Metadata("", (), ())
    if install != "none":
        metadata = _static_metadata(pyproject.get("project", {})) or _built_metadata(
            folder, uv, install == "editable"
        )
    for extra in extras:
        if canonicalize_name(extra) not in metadata.extras:
            hint = suggestion(extra, metadata.extras)
            key = "extras" if extra in project.settings.extras else "accelerator_extras"
            raise UsageError(f"{project.place(key)}: there is no extra {extra!r}. {hint}")
    return None if install == "none" else Package(folder, metadata, install)


def is_in(folder: Path) -> bool:
    """Tell whether the folder has a setup.py, or a pyproject.toml that describes a project."""
    return _guess_install(folder, config.read_pyproject(folder)) != "none"


def offered_metadata(uv: Uv, folder: Path) -> Metadata | None:
    """Return the metadata of whatever package the folder holds, however it is installed."""
    pyproject = config.read_pyproject(folder)
    if _guess_install(folder, pyproject) == "none":
        return None
    return _static_metadata(pyproject.get("project", {})) or _built_metadata(folder, uv, False)


def has_static_requirements(folder: Path) -> bool:
    """Tell whether pyproject.toml alone lists a folder's requirements, none of them local."""
    pyproject = config.read_pyproject(folder)
    metadata = _static_metadata(pyproject.get("project", {}))
    sources = pyproject.get("tool", {}).get("uv", {}).get("sources", {})
    return (
        metadata is not None
        and "file:" not in str(metadata.requires)
        and "'path'" not in str(sources)
    )


def _guess_install(folder: Path, pyproject: dict[str, Any]) -> str:
    if (folder / "setup.py").exists() or "build-system" in pyproject:
        if pyproject.get("tool", {}).get("poetry", {}).get("package-mode") is False:
            return "dependencies" if "name" in pyproject.get("project", {}) else "none"
        unpackaged = pyproject.get("tool", {}).get("uv", {}).get("package") is False
        return "dependencies" if unpackaged else "editable"
    if "project" not in pyproject:
        return "none"
    module = canonicalize_name(str(pyproject["project"].get("name"))).replace("-", "_")
    has_code = any((folder / name).exists() for name in ("src", module, f"{module}.py"))
    tools = pyproject.get("tool", {})
    is_declared = "setuptools" in tools or tools.get("uv", {}).get("package") is True
    return "editable" if has_code or is_declared else "dependencies"


def _static_metadata(table: dict[str, Any]) -> Metadata | None:
    keys = {"dependencies", "optional-dependencies"}
    if "name" not in table or keys.intersection(table.get("dynamic", ())):
        return None
    optional = table.get("optional-dependencies", {})
    requires = []
    try:
        for extra, texts in {"": table.get("dependencies", []), **optional}.items():
            for requirement in map(Requirement, texts):
                markers = [f"({requirement.marker})"] if requirement.marker else []
                if extra:
                    markers.append(f'extra == "{canonicalize_name(extra)}"')
                requirement.marker = None
                requires.append(f"{requirement} ; {' and '.join(markers)}".removesuffix(" ; "))
    except (InvalidRequirement, TypeError) as error:
        raise UsageError(f"pyproject.toml has a bad dependency: {error}") from None
    extras = tuple(map(canonicalize_name, optional))
    pythons = str(table.get("requires-python", ""))
    return Metadata(canonicalize_name(table["name"]), tuple(requires), extras, pythons)


def _built_metadata(folder: Path, uv: Uv, in_place: bool) -> Metadata:
    with tempfile.TemporaryDirectory(prefix="accelci-") as target:
        goal = f"build the project in {folder}"
        args = ("--no-deps", "--target", target, "--editable", folder)
        uv.pip("install", *args, goal=goal, builds_elsewhere=not in_place)
        return parse_metadata(files.read_text(next(Path(target).glob("*.dist-info/METADATA"))))
