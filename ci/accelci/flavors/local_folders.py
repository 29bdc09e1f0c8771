"""Keep uv from resolving with a local folder's stale cached metadata."""

import re
from pathlib import Path
from urllib.parse import unquote

from accelci.flavors import package
from accelci.flavors.inputs import Inputs


def refresh_options(inputs: Inputs) -> list[str]:
    """Return the options that make uv reread the requirements of folders that need it.

    By itself, uv rereads them only when a folder's pyproject.toml or setup.py changes.
    """
    own = inputs.package
    lines = [*inputs.dependencies, *inputs.required_lines, *inputs.group_lines()]
    lines += [*map(str, inputs.package_requirements()), *inputs.locations.values()]
    lines += map(str, inputs.uv_project.overrides)
    folders = {folder for line in lines if (folder := _folder_in(line, inputs.project.root))}
    if own:
        folders.discard(own.folder)
    if not all(map(package.has_static_requirements, folders)):
        return ["--refresh"]  # Only a build can tell the name of some folders' packages.
    # For an editable install, accelci has just had the project's metadata built.
    if own and own.install != "editable" and not package.has_static_requirements(own.folder):
        return [f"--refresh-package={own.metadata.name}"]
    return []


def _folder_in(line: str, root: Path) -> Path | None:
    if url := re.search(r"file:(?://)?([^\s#\[]+)", line):
        place = unquote(url[1]).replace("${PROJECT_ROOT}", str(root))
    else:
        without_prefix = re.sub(r"^(-e|--editable)[=\s]*|^[^/]*@\s*", "", line)
        place = re.split(r"[\[;]", without_prefix)[0].strip()
    is_package = any((root / place / name).is_file() for name in ("pyproject.toml", "setup.py"))
    return (root / place).resolve() if place and is_package else None
