"""Digest the project's files for fingerprints, and tell its test helpers from its library."""

import ast
import functools
import hashlib
import re
import warnings
from collections.abc import Collection
from pathlib import Path

from accelci.testrun.planning import RunPlan

_TEST_WORD = re.compile(r"(?<![a-z])test(s|ing|lib|utils?|cases?)?(?![a-z])|helper|fixture")
_TEST_LIBRARIES = {"pytest", "unittest", "testing"}
_MAY_JUDGE = re.compile(rb"pytest|unittest|testing|def\s+_*assert")
_BLOCK = 2**20


class FileChanged(Exception):
    """A file may no longer be what the tests have read."""


class CodeFiles:
    def __init__(self, plan: RunPlan, started: float) -> None:
        """`started` is the time at which the tests began."""
        assert plan.fingerprint_root is not None
        self._root, self._helpers, self._started = plan.fingerprint_root, plan.test_helpers, started
        self.digest = functools.cache(self._digest)
        self._tree = functools.lru_cache(1)(_tree_of)

    def name(self, file: str) -> str:
        """Name a file so that it does not matter where the checkout or its venv is."""
        path = Path(file.rpartition("site-packages/")[2])
        if path.is_relative_to(self._root):
            return str(path.relative_to(self._root))
        return path.name if path.is_absolute() else str(path)

    def _digest(self, file: str) -> str:
        path, digest = Path(file), hashlib.sha256(f"{self.name(file)}\0".encode(errors="replace"))
        if not path.is_file():  # A test may look for data that is not there.
            if path.suffix == ".py":
                raise FileChanged(self.name(file))
            return digest.hexdigest()
        if path.stat().st_mtime > self._started:
            raise FileChanged(self.name(file))
        if path.suffix == ".py" and (tree := self._tree(path)):
            digest.update(ast.dump(tree).encode(errors="backslashreplace"))
        else:
            with path.open("rb") as data:
                while block := data.read(_BLOCK):
                    digest.update(block)
        return digest.hexdigest()

    def is_empty(self, file: str) -> bool:
        tree = self._tree(Path(file))
        return tree is not None and len(tree.body) <= bool(ast.get_docstring(tree))

    def is_helper(self, file: str, test_folders: Collection[Path]) -> bool:
        """When in doubt, a file is a helper. `test_folders` are those that hold test files."""
        path = Path(file)
        if _TEST_WORD.search(self.name(file).lower()) or not path.is_file():
            return True
        if any(map(path.is_relative_to, self._helpers)):
            return True
        # Tests lie beside a library only in its package, or at the top of a small project.
        if path.parent in test_folders and path.parent != self._root:
            if not path.with_name("__init__.py").exists():
                return True
        if path.suffix != ".py" or not _MAY_JUDGE.search(path.read_bytes()):
            return False
        return (tree := self._tree(path)) is None or any(map(_judges, ast.walk(tree)))


def _tree_of(path: Path) -> ast.Module | None:
    """The tests' Python may know syntax that ours does not. Then every byte counts."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _judges(node: ast.AST) -> bool:
    match node:
        case ast.alias(name=name) | ast.ImportFrom(module=str(name)) | ast.Attribute(attr=name):
            return not _TEST_LIBRARIES.isdisjoint(name.split("."))
        case ast.FunctionDef(name=name):
            return name.lstrip("_").startswith("assert")
    return False
