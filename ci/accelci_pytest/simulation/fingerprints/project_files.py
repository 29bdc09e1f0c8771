"""Tell the project's own files from Python's, accelci's and those of installed packages."""

import functools
import os
import sysconfig
from collections.abc import Iterator
from os.path import abspath, isabs, islink, realpath, split  # Tests may patch `os.path`.
from pathlib import Path
from types import FrameType

from accelci_pytest.protocol import FingerprintPlan, installed_files, is_in_tool_folder

_PLUGIN = str(Path(__file__).resolve().parents[2])
_STANDARD_LIBRARY = realpath(sysconfig.get_path("stdlib"))
_real_folder = functools.cache(realpath)


def _is_within(path: str, folder: str) -> bool:
    return f"{path}{os.sep}".startswith(f"{folder}{os.sep}")


def _real_path(file: str) -> str:
    """Do as `realpath`, but resolve each folder once. Importing JAX looks up hundreds of files."""
    if islink(file) or not isabs(file):  # noqa: PTH114, PTH117
        return realpath(file)
    folder, name = split(file)
    return f"{_real_folder(folder).rstrip(os.sep)}{os.sep}{name}"


class ProjectFiles:
    def __init__(self, plan: FingerprintPlan) -> None:
        self._plan = plan
        self.code = functools.cache(self._code)

    def _code(self, file: str) -> str | None:
        """Return the real path of a module's file, if the module is the project's."""
        if not file or file.startswith("<"):
            return None
        path = _real_path(file)
        if any(_is_within(path, each) for each in self._plan.installed_code):
            return path
        is_foreign = _is_within(path, _STANDARD_LIBRARY) or _is_within(path, _PLUGIN)
        return None if is_foreign or installed_files.is_installed(f"{path}/") else path

    def of_module(self, module: object) -> str | None:
        # `getattr` would make a lazy module load itself.
        try:
            file = object.__getattribute__(module, "__file__")
        except AttributeError:
            return None
        return self.code(file) if isinstance(file, str) else None

    def of_frame(self, frame: FrameType) -> str | None:
        # The code's own file name is stale in bytecode that pytest has cached in another folder.
        file = frame.f_globals.get("__file__")
        return self.code(file) if isinstance(file, str) else None

    def data(self, file: str) -> str | None:
        """Return the path of a file that a test has opened, if it is the project's data."""
        path = abspath(file)  # noqa: PTH100
        for folder in (*self._plan.installed_code, self._plan.root):
            if _is_within(path, folder):
                return None if is_in_tool_folder(path.removeprefix(folder)) else path
        return None


def module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
