"""Look through a checkout for packages in subfolders, for tests and for importable code."""

import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

from accelci import files, log
from accelci.errors import UsageError
from accelci.flavors import package, uv_settings

_MAX_DEPTH = 2  # Enough for `python/` and `bindings/python/`.
_COPIES = re.compile(r"third[-_]?party|vendor(ed)?|externals?|deps|build|dist|node_modules", re.I)
# A package below one of these folders only accompanies the project.
_ACCESSORIES = re.compile(
    r"docs?|examples?|samples?|demos?|tests?|testing|benchmarks?|tools|scripts|templates?", re.I
)
_TOOL_FILES = ("noxfile.py", "tasks.py", "conftest.py")
_BUILDS_A_PACKAGE = re.compile(rb"setuptools|distutils|skbuild")
_TEST_FILES = ("test_*.py", "*_test.py")


def python_files(root: Path) -> Iterator[Path]:
    """Yield the project's own Python files, without hidden folders, venvs and copied code."""
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if _is_searched(Path(folder, name))]
        paths = (Path(folder, name) for name in names if name.endswith(".py"))
        yield from filter(Path.is_file, paths)


def test_files(root: Path) -> list[Path]:
    """List the files that pytest collects by default."""
    return [
        path
        for path in python_files(root)
        if any(fnmatch.fnmatch(path.name, pattern) for pattern in _TEST_FILES)
    ]


def packages_below(root: Path) -> list[Path]:
    """List the subfolders that hold a package, without the packages within those."""
    found: list[Path] = []
    for folder in _subfolders(root):
        is_accessory = any(map(_ACCESSORIES.fullmatch, folder.relative_to(root).parts))
        if is_accessory or any(map(folder.is_relative_to, found)):
            continue
        try:
            if _holds_package(folder):
                found.append(folder)
        except UsageError as error:  # The pyproject.toml of a template need not be valid.
            log.warning(f"{files.shown(folder)}/ is not taken for a package. {error}")
    return found


def has_code_at_the_top(root: Path) -> bool:
    """Tell whether the top folder has modules or packages, which tests can import as they are."""
    modules = (path for path in root.glob("*.py") if path.name not in _TOOL_FILES)
    packages = (path.parent for path in root.glob("*/__init__.py"))
    return any(not _ACCESSORIES.fullmatch(path.stem) for path in (*modules, *packages))


def folder_with_module(root: Path, module: str) -> Path | None:
    """Return the shallowest folder from which the module could be imported."""
    path = module.replace(".", "/")
    for folder in (root, *_subfolders(root)):
        has_module = (folder / f"{path}.py").is_file() or any((folder / path).glob("*.py"))
        # A folder with build files, as in `mine/setup.py`, is not itself the module `mine`.
        is_project = any((folder / path / name).exists() for name in ("setup.py", "pyproject.toml"))
        if has_module and not is_project and not (folder / "__init__.py").exists():
            return folder
    return None


def _subfolders(root: Path) -> Iterator[Path]:
    level = [root]
    for _ in range(_MAX_DEPTH):
        level = [
            folder
            for parent in level
            for folder in sorted(parent.glob("*/"))
            if _is_searched(folder)
        ]
        yield from level


def _is_searched(folder: Path) -> bool:
    if folder.name.startswith(".") or _COPIES.fullmatch(folder.name):
        return False
    if folder.is_symlink() or not folder.is_dir() or not os.access(folder, os.R_OK | os.X_OK):
        return False
    # Leave out venvs, conda environments and submodules.
    return not any((folder / mark).exists() for mark in ("pyvenv.cfg", "conda-meta", ".git"))


def _holds_package(folder: Path) -> bool:
    # Reading a package's metadata runs its setup.py, so that must not be some other script.
    if (setup := folder / "setup.py").is_file():
        is_module = (folder / "__init__.py").exists()
        return not is_module and bool(_BUILDS_A_PACKAGE.search(setup.read_bytes()))
    return package.is_in(folder) or "workspace" in uv_settings.tool_table(folder)
