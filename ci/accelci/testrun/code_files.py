"""Digest the project's files for fingerprints, and tell its test helpers from its library."""

import ast
import functools
import hashlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from accelci import git
from accelci.errors import Unavailable
from accelci.testrun import python_source
from accelci.testrun.planning import RunPlan
from accelci_pytest.protocol import installed_files, is_in_tool_folder

_HELPERS_WORD = re.compile(
    r"(?<![a-z])(test(s|ing|lib|utils?|cases?)?|(check|fixture|golden|helper|tolerance)s?)(?![a-z])"
)
# A quick filter, which saves parsing most files.
_MAY_JUDGE = re.compile(rb"pytest|unittest|testing|assert", re.I)
_PROSE = (".md", ".rst")
_BLOCK = 2**20


class NoFingerprint(Exception):
    """A test cannot have a fingerprint, for the reason in the message."""


class CodeFiles:
    def __init__(self, plan: RunPlan, started: float) -> None:
        """`started` is the time at which the tests began."""
        assert plan.fingerprint_root is not None
        self._root, self._helpers, self._started = plan.fingerprint_root, plan.test_helpers, started
        self.digest = functools.cache(self._digest)
        self.is_empty = functools.cache(self._is_empty)
        self.ends_its_function = functools.cache(self._ends_its_function)
        self._tree = functools.lru_cache(8)(python_source.tree_of)

    def name(self, file: str) -> str:
        """Name a file so that it does not matter where the checkout or its venv is."""
        path = Path(installed_files.without_folder(file))
        if path.is_relative_to(self._root):
            return str(path.relative_to(self._root))
        return path.name if path.is_absolute() else str(path)

    @functools.cached_property
    def whole_project(self) -> set[str]:
        try:
            paths = [p for p in git.unignored_files(self._root) if p.suffix not in _PROSE]
        except Unavailable as error:
            raise NoFingerprint(f"the project's files cannot be listed: {error}") from None
        return {str(p) for p in paths if p.is_file() and not is_in_tool_folder(self.name(str(p)))}

    def _digest(self, file: str) -> str:
        path, digest = Path(file), hashlib.sha256(f"{self.name(file)}\0".encode(errors="replace"))
        try:
            if not path.is_file() and path.suffix != ".py":  # A test may try a missing file.
                return digest.hexdigest()
            if path.stat().st_mtime > self._started:
                raise NoFingerprint(f"{self.name(file)} changed while the tests ran")
            if path.suffix == ".py" and (tree := self._tree(path)):
                digest.update(ast.dump(tree).encode(errors="backslashreplace"))
            else:
                with path.open("rb") as data:
                    while block := data.read(_BLOCK):
                        digest.update(block)
        except (OSError, RecursionError):
            raise NoFingerprint(f"{self.name(file)} cannot be read after the tests") from None
        return digest.hexdigest()

    def _is_empty(self, file: str) -> bool:
        return (tree := self._tree(Path(file))) is not None and python_source.is_empty(tree)

    def _ends_its_function(self, file: str, line: int) -> bool:
        tree = self._tree(Path(file))
        return tree is not None and python_source.ends_its_function(tree, line)

    def is_helper(self, file: str, test_folders: Collection[Path]) -> bool:
        """Tell whether a file is a test helper rather than library code. If in doubt, it is.

        `test_folders` are the folders that hold test files.
        """
        path = Path(file)
        if _HELPERS_WORD.search(self.name(file).lower()) or not path.is_file():
            return True
        if any(map(path.is_relative_to, self._helpers)):
            return True
        # Library code shares a folder with tests only in a package, or at a small project's root.
        if path.parent in test_folders and path.parent != self._root:
            if not any((folder / "__init__.py").exists() for folder in path.parents):
                return True
        if not os.access(path, os.R_OK):  # Its digest then fails, with that as the reason.
            return True
        if path.suffix != ".py" or not _MAY_JUDGE.search(path.read_bytes()):
            return False
        return (tree := self._tree(path)) is None or python_source.is_for_testing(tree)

    def has_a_check(self, file: str) -> bool:
        return (tree := self._tree(Path(file))) is not None and python_source.has_a_check(tree)
