"""Notice when Python runs a module, reads a file, starts a process or uses the network."""

import functools
import multiprocessing.process
import os
import socket
import ssl
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from accelci_pytest.simulation.fingerprints.module_graph import Calls, ModuleGraph
from accelci_pytest.simulation.fingerprints.project_files import ProjectFiles, callers, is_plugins
from accelci_pytest.simulation.fingerprints.trails import Trails

SUBPROCESS, NETWORK = "it starts a subprocess", "it uses the network"
_OBSTACLES = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.spawn"), SUBPROCESS),
    **dict.fromkeys(("os.fork", "os.forkpty", "os.posix_spawn"), SUBPROCESS),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), NETWORK),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), NETWORK),
}
_PASSES_CALLS_ON = (__name__, "accelci_pytest.simulation.subprocesses")


class OutsideWatch:
    def __init__(
        self, project: ProjectFiles, trails: Trails, graph: ModuleGraph, calls: Calls
    ) -> None:
        self._project, self._trails, self._graph, self._calls = project, trails, graph, calls

    def install(self) -> None:
        handlers: dict[str, Callable[..., None]] = {"exec": self._run, "open": self._open}
        for event, obstacle in _OBSTACLES.items():
            handlers[event] = functools.partial(self._block, obstacle)

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*args)

        sys.addaudithook(audit)
        # Python audits neither multiprocessing's `spawn` nor the use of an open connection.
        _before(multiprocessing.process.BaseProcess, "start", lambda _: self._block(SUBPROCESS))
        for kind, method in ((socket.socket, "send"), (socket.socket, "sendall")):
            _before(kind, method, self._send)
        _before(ssl.SSLSocket, "send", self._send)

    def _run(self, code: object) -> None:
        if isinstance(code, CodeType) and (file := self._project.code(code.co_filename)):
            if os.path.isfile(file):  # noqa: PTH113  Generated code makes its file name up.
                self._graph.note_execution(file)
                self._calls.watch(code)

    def _open(self, file: object, _mode: object, flags: int) -> None:
        is_for_reading = flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC
        if is_for_reading and isinstance(file, str | bytes | os.PathLike):
            self._graph.note_read(os.fsdecode(file))

    def _send(self, connection: socket.socket) -> None:
        if connection.family != socket.AF_UNIX:  # asyncio wakes itself through such a pair.
            self._block(NETWORK)

    def _block(self, obstacle: str, *_details: object) -> None:
        for frame in callers(sys._getframe()):
            module = str(frame.f_globals.get("__name__"))
            if module.partition(".")[0] in sys.stdlib_module_names or module in _PASSES_CALLS_ON:
                continue
            if not is_plugins(frame):  # The compiler level has a helper process.
                break
            return
        self._trails.current().block(obstacle)


def _before(kind: type, name: str, action: Callable[[Any], None]) -> None:
    own = getattr(kind, name)

    @functools.wraps(own)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        action(self)
        return own(self, *args, **kwargs)

    setattr(kind, name, method)
