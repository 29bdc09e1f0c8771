"""Run an action once a module is imported. Importing JAX early would preempt a conftest's setup."""

from __future__ import annotations  # rank.py runs under whichever Python a node has.

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType


def after_import(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


def is_importing(frame: FrameType) -> bool:
    """Tell whether a frame runs a module's import. `__main__` and xdist's worker do not count."""
    name = frame.f_globals.get("__name__")
    return frame.f_code.co_name == "<module>" and name not in ("__main__", "__channelexec__")


class _Watcher:
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            loader, execute = spec.loader, spec.loader.exec_module

            def execute_then_act(module: ModuleType) -> None:
                execute(module)
                # pytest's own loader serves many modules.
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._action()

            loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec
