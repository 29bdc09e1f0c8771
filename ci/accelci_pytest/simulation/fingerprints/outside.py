"""Notice when Python runs a module, reads a file, starts a process or uses the network."""

import functools
import multiprocessing.process
import os
import socket
import ssl
import sys
from collections.abc import Callable
from os.path import isabs, isfile  # A test may replace them in `os.path`.
from types import CodeType
from typing import Any

from accelci_pytest.simulation.fingerprints.module_graph import Calls, ModuleGraph
from accelci_pytest.simulation.fingerprints.project_files import ProjectFiles, callers, module_name
from accelci_pytest.simulation.fingerprints.trails import Trails

_SUBPROCESS, _NETWORK = "it starts a subprocess", "it uses the network"
_OBSTACLES = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.spawn"), _SUBPROCESS),
    **dict.fromkeys(("os.fork", "os.forkpty", "os.posix_spawn"), _SUBPROCESS),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _NETWORK),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), _NETWORK),
}
_WRAPPERS = (__name__, "accelci_pytest.simulation.subprocesses")  # Skipped to find a caller.
_OPENERS = (__name__, "pathlib", "codecs")
_COMPILER_LEVEL = "accelci_pytest.simulation.libtpu."


class OutsideWatch:
    def __init__(
        self, project: ProjectFiles, trails: Trails, graph: ModuleGraph, calls: Calls
    ) -> None:
        self._project, self._trails, self._graph, self._calls = project, trails, graph, calls

    def install(self) -> None:
        handlers: dict[str, Callable[..., None]] = {"exec": self._run, "open": self._open}
        handlers["sqlite3.connect"] = lambda file: self._open(file, "r", os.O_RDONLY)
        for event, obstacle in _OBSTACLES.items():
            handlers[event] = functools.partial(self._give_up, obstacle)

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*args)

        sys.addaudithook(audit)
        # Python audits neither multiprocessing's `spawn` nor the use of an open connection.
        _before(multiprocessing.process.BaseProcess, "start", lambda _: self._give_up(_SUBPROCESS))
        _before(socket.socket, "send", self._send)
        _before(socket.socket, "sendall", self._send)
        _before(ssl.SSLSocket, "send", self._send)

    def _run(self, code: object) -> None:
        if isinstance(code, CodeType) and (file := self._project.code(code.co_filename)):
            if isfile(file):  # noqa: PTH113  Generated code makes its file name up.
                self._graph.note_execution(file)
                self._calls.watch(code)

    def _open(self, file: object, mode: str | None, flags: int) -> None:
        if not isinstance(file, str | bytes | os.PathLike):
            return
        name = os.fsdecode(file)
        if mode is None and not (isabs(name) or isfile(name)):  # noqa: PTH113, PTH117
            return  # `os.open` may take it as relative to any folder, as `rmtree` does.
        if name.endswith((".py", ".pyc")) and not self._is_opened_by_project():
            return  # Python is importing the file, or showing it in a traceback.
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._graph.note_overwrite(name)
        elif flags & os.O_ACCMODE != os.O_WRONLY:
            self._graph.note_read(name)

    def _is_opened_by_project(self) -> bool:
        frames = (f for f in callers(sys._getframe()) if not module_name(f).startswith(_OPENERS))
        caller = next(frames, None)
        return bool(caller and self._project.of_frame(caller))

    def _send(self, connection: socket.socket) -> None:
        if connection.family != socket.AF_UNIX:  # asyncio wakes itself through a Unix socket.
            self._give_up(_NETWORK)

    def _give_up(self, obstacle: str, *_details: object) -> None:
        modules = map(module_name, callers(sys._getframe()))
        caller = next(filter(_is_originator, modules), "")
        if not caller.startswith(_COMPILER_LEVEL):  # libtpu's helper process is accelci's own.
            self._trails.current().give_up(obstacle)


def _is_originator(module: str) -> bool:
    return module not in _WRAPPERS and module.partition(".")[0] not in sys.stdlib_module_names


def _before(kind: type, name: str, action: Callable[[Any], None]) -> None:
    own = getattr(kind, name)

    @functools.wraps(own)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        action(self)
        return own(self, *args, **kwargs)

    setattr(kind, name, method)
