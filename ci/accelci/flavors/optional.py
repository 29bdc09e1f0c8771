"""List a project's optional requirements, each with the setting that adds them."""

import ast
import configparser
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelci import files, log
from accelci.errors import AccelciError
from accelci.flavors import groups, inputs, package
from accelci.flavors.uv import Uv

_FILES = ("*requirements*.txt", "*requirements*.in", "*/*requirements*.txt", "requirements/*")
# Modules whose package has another name.
_PACKAGE_OF = {
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "PIL": "pillow",
    "cv2": "opencv",
    "google.protobuf": "protobuf",
}


@dataclass(frozen=True)
class Bundle:
    """An extra, a group, a requirements file, or a list to copy into `dependencies`."""

    title: str
    purpose: str  # The name that the project gives it, such as "test" or "requirements-dev".
    setting: str
    values: tuple[str, ...]  # What to add to `setting`.
    requirements: Sequence[str]


def provide(requirements: Sequence[str], module: str, by_prefix: bool = False) -> bool:
    """Guess from their names whether the requirements have a module, as absl-py has `absl`.

    `by_prefix` also takes orbax-checkpoint for `orbax`, but jax-md for `jax` too.
    """
    name = re.escape(canonicalize_name(_PACKAGE_OF.get(module, module)))
    pattern = rf"{name}-.*" if by_prefix else rf"(py|python-)?{name}(-?py|-python)?"
    return any(re.fullmatch(pattern, _name_of(line) or "") for line in requirements)


@dataclass(frozen=True)
class OptionalRequirements:
    bundles: Sequence[Bundle]
    required: Sequence[str]  # The package's dependencies without any extra.
    requires_python: str
    members: Sequence[str]  # If the project is a workspace's root, the other packages.


def find(uv: Uv) -> OptionalRequirements:
    folder = package.folder_of(uv.project)
    workspace, metadata = uv.uv_project, _metadata(uv, folder)
    bundles = [*_extras(uv, metadata)] if metadata else []
    every_group = groups.read(folder, workspace.root)
    for name in every_group:
        lines = groups.lines(every_group, [name])
        bundles.append(Bundle(f"the group {name}", name, "dependency-groups", (name,), lines))
    bundles += _files(uv.project.root, folder)
    if lines := _tests_require(folder):
        bundles.append(
            Bundle("setuptools' tests_require", "test", "dependencies", tuple(lines), lines)
        )
    members = {n: f for n, f in workspace.members.items() if folder == workspace.root != f}
    for name, member in members.items():
        bundles += _of_member(uv, name, member)
    requires_python = metadata.requires_python if metadata else ""
    required = list(map(str, metadata.requirements(uv.interpreter, ()))) if metadata else []
    return OptionalRequirements(bundles, required, requires_python, list(members))


def _metadata(uv: Uv, folder: Path) -> package.Metadata | None:
    try:
        return package.offered_metadata(uv, folder)
    except AccelciError as error:
        log.warning(f"The project's extras cannot be listed. {error}")
        return None


def _extras(uv: Uv, metadata: package.Metadata) -> Iterator[Bundle]:
    always = metadata.requirements(uv.interpreter, ())
    for extra in metadata.extras:
        lines = [str(r) for r in metadata.requirements(uv.interpreter, [extra]) if r not in always]
        yield Bundle(f"the extra {extra}", extra, "extras", (extra,), lines)


def _of_member(uv: Uv, name: str, folder: Path) -> Iterator[Bundle]:
    metadata = _metadata(uv, folder)
    for extra in _extras(uv, metadata) if metadata else ():
        values = (f"{name}[{extra.purpose}]",)
        yield Bundle(
            f"{extra.title} of {name}", extra.purpose, "dependencies", values, extra.requirements
        )
    own = groups.read(folder, folder)
    for group in own:
        lines = groups.lines(own, [group])
        yield Bundle(f"the group {group} of {name}", group, "dependencies", tuple(lines), lines)


def _files(root: Path, package_folder: Path) -> Iterator[Bundle]:
    # A file's purpose is read from its path, without the name of the package's folder.
    base_of: dict[Path, Path] = {}
    for base in (root, package_folder):
        base_of |= {path: base for pattern in _FILES for path in base.glob(pattern)}
    for path, base in sorted(base_of.items()):
        name, within = os.path.relpath(path, root), str(path.relative_to(base))
        is_compiled = path.suffix == ".txt" and path.with_suffix(".in").exists()
        if path.suffix in (".txt", ".in") and within[0] != "." and not is_compiled:
            with contextlib.suppress(AccelciError):
                purpose = within.removesuffix(path.suffix)
                yield Bundle(name, purpose, "requirements", (name,), inputs.lines_of(path))


def _tests_require(folder: Path) -> list[str]:
    """Read `tests_require` from setup.cfg and setup.py, since a package's metadata omits it."""
    found: list[str] = []
    with contextlib.suppress(AccelciError, configparser.Error):
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes="#")
        parser.read_string(files.read_text(folder / "setup.cfg"))
        text = parser.get("options", "tests_require")
        found += text.splitlines() if "\n" in text else text.split(";")  # As setuptools splits.
    with contextlib.suppress(AccelciError, SyntaxError, ValueError):
        nodes = list(ast.walk(ast.parse(files.read_text(folder / "setup.py"))))
        assigned = {ast.unparse(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}
        for node in nodes:
            if isinstance(node, ast.keyword) and node.arg == "tests_require":
                value = ast.literal_eval(assigned.get(ast.unparse(node.value), node.value))
                found += value if isinstance(value, list | tuple) else str(value or "").splitlines()
    return [line for each in found if _name_of(line := str(each).strip())]


def _name_of(line: str) -> str | None:
    try:
        return canonicalize_name(Requirement(line).name)
    except InvalidRequirement:
        return None
