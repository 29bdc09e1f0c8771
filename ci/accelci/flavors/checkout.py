"""Look through a checkout for packages in subfolders, for tests and for importable code."""

import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

from accelci.errors import UsageError
from accelci.flavors import package

_MAX_DEPTH = 2  # Enough for `python/` and `bindings/python/`.
# Packages below these folders are samples, copies or output, and not the project.
_NOT_THE_PROJECT = re.compile(
    r"(docs?|examples?|samples?|demos?|tests?|testing|benchmarks?|tools|scripts|templates?"
    r"|third[-_]?party|vendor(ed)?|externals?|deps|build|dist|node_modules)",
    re.I,
)
_TEST_FILES = ("test_*.py", "*_test.py")


def python_files(root: Path) -> Iterator[Path]:
    """Yield the project's own Python files, without those of hidden folders and venvs."""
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
        if _holds_package(folder) and not any(map(folder.is_relative_to, found)):
            found.append(folder)
    return found


def folder_with_module(root: Path, module: str) -> Path | None:
    """Return the shallowest folder from which the module could be imported."""
    path = module.replace(".", "/")
    for folder in (root, *_subfolders(root)):
        has_module = (folder / f"{path}.py").is_file() or any((folder / path).glob("*.py"))
        # A folder that holds a package, as in `mine/setup.py`, is not itself the module `mine`.
        is_importable = not (folder / "__init__.py").exists() and not _holds_package(folder / path)
        if has_module and is_importable:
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
            and not _NOT_THE_PROJECT.fullmatch(folder.name)
            and not (folder / ".git").exists()  # A submodule is another project.
        ]
        yield from level


def _is_searched(folder: Path) -> bool:
    is_readable = os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)  # noqa: PTH112
    return is_readable and not folder.name.startswith(".") and not (folder / "pyvenv.cfg").exists()


def _holds_package(folder: Path) -> bool:
    if (folder / "__init__.py").exists():  # A setup.py here is a module like any other.
        return False
    try:
        return package.is_in(folder)
    except UsageError:  # The pyproject.toml of a template need not be valid.
        return False
