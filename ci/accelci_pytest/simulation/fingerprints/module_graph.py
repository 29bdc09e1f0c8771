"""Watch which of the project's modules import, run and read which of its other files."""

import builtins
import functools
import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any

from accelci_pytest.imports import is_importing
from accelci_pytest.simulation.fingerprints.project_files import ProjectFiles, callers


class ModuleGraph:
    """The files that each of the project's modules imports and reads.

    An edge belongs to a module and not to a test, since a cache may hide it from later tests.
    """

    def __init__(self, project: ProjectFiles) -> None:
        self._project = project
        self.running_test_file: str | None = None
        self._written: set[str] = set()
        self.imports: dict[str, set[str]] = defaultdict(set)
        self.reads: dict[str, set[str]] = defaultdict(set)
        self._foreign: set[str] = set()  # The names of modules that are not the project's.
        # The project's modules that a plugin imported before `watch_imports`.
        self.preloaded = set(filter(None, map(project.of_module, list(sys.modules.values()))))

    def watch_imports(self) -> None:
        own_import, own_import_module = builtins.__import__, importlib.import_module

        @functools.wraps(own_import)
        def by_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            __tracebackhide__ = True
            module = own_import(name, globals, locals, fromlist, level)
            if level or name not in self._foreign:
                self._note_import(_name_of(module) if level else name, fromlist or ())
            return module

        @functools.wraps(own_import_module)
        def by_name(name: str, package: str | None = None) -> ModuleType:
            __tracebackhide__ = True
            module = own_import_module(name, package)
            self._note_import(_name_of(module) if name.startswith(".") else name, ())
            return module

        builtins.__import__ = _hidden_from_warnings(by_statement)
        importlib.import_module = _hidden_from_warnings(by_name)

    def _note_import(self, name: str, members: Sequence[str]) -> None:
        if name in self._foreign:
            return
        parts = name.split(".")
        names = [".".join(parts[: end + 1]) for end in range(len(parts))]
        if "*" in members:
            members = getattr(sys.modules.get(name), "__all__", ())
        names += (f"{name}.{member}" for member in members)
        if files := set(filter(None, map(self._project.of_module, map(sys.modules.get, names)))):
            self._add_to_caller(files)
        elif name in sys.builtin_module_names or _has_file(sys.modules.get(name)):
            self._foreign.add(name)

    def _caller(self) -> str | None:
        """Return the innermost project file on the stack, or else the running test's file."""
        # A doctest and a plugin's fixture have no frame in the project.
        frames = map(self._project.of_frame, callers(sys._getframe()))
        return next(filter(None, frames), self.running_test_file)

    def _add_to_caller(self, files: set[str]) -> None:
        if importer := self._caller():
            self.imports[importer] |= files

    def note_execution(self, file: str) -> None:
        """Note that a module's body is about to run, even through `runpy` or a custom loader."""
        self._add_to_caller({file})
        folder, name = os.path.split(file)
        folder = os.path.dirname(folder) if name == "__init__.py" else folder  # noqa: PTH120
        if (package := f"{folder}{os.sep}__init__.py") in self.imports:
            self.imports[file].add(package)  # pytest imports a test module's package first.
        self.imports.setdefault(file, set())

    def note_read(self, file: str) -> None:
        path = self._project.data(file)
        if path and path not in self._written and (reader := self._caller()):
            self.reads[reader].add(path)

    def note_overwrite(self, file: str) -> None:
        """Note a file that the tests write, so that reading it later does not count as an input."""
        if path := self._project.data(file):
            self._written.add(path)


def _hidden_from_warnings(function: Any) -> Any:
    """Make a warning's `stacklevel` skip the function's frames, as it does the import system's."""
    function.__code__ = function.__code__.replace(co_filename="<accelci importlib._bootstrap>")
    return function


def _name_of(module: object) -> str:
    return str(getattr(module, "__name__", ""))


def _has_file(module: object) -> bool:
    # A namespace package has no file, and the project may yet add modules to it.
    return type(module) is ModuleType and bool(vars(module).get("__file__"))


class Calls:
    """Find the project's files whose functions run. Finds none before Python 3.12."""

    def __init__(self, project: ProjectFiles) -> None:
        self._project, self._monitoring = project, getattr(sys, "monitoring", None)
        self._started: list[CodeType] = []
        self._tool: int | None = None
        if monitoring := self._monitoring:
            # The other numbers are those of debuggers, coverage, profilers and optimisers.
            self._tool = next((n for n in (4, 3) if monitoring.get_tool(n) is None), None)
        if monitoring and self._tool is not None:
            monitoring.use_tool_id(self._tool, "accelci")
            monitoring.register_callback(self._tool, monitoring.events.PY_START, self._note)

    @property
    def are_seen(self) -> bool:
        return self._tool is not None

    def watch(self, module: CodeType) -> None:
        if self.are_seen:
            for function in _functions_in(module):
                self._listen(function, True)

    def _listen(self, code: CodeType, is_on: bool) -> None:
        monitoring: Any = self._monitoring
        monitoring.set_local_events(self._tool, code, monitoring.events.PY_START if is_on else 0)

    def _note(self, code: CodeType, _offset: int) -> None:
        if not any(map(is_importing, callers(sys._getframe(1)))):
            self._started.append(code)
            self._listen(code, False)

    def files_since_last_asked(self) -> set[str]:
        started, self._started = self._started, []
        for code in started:
            self._listen(code, True)
        return set(filter(None, (self._project.code(code.co_filename) for code in started)))


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _functions_in(inner)
