"""Ask libtpu about a program, once for each program, compiler, flags and target."""

import contextlib
import hashlib
import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from accelci_pytest.protocol import CompilerPlan, PluginPlan, TpuTarget
from accelci_pytest.simulation.level import CompilerUnusable, CompileSettings, Description, Refused
from accelci_pytest.simulation.libtpu.answers import Accepted, AnswerStore, Listing
from accelci_pytest.simulation.libtpu.server import CompilerRequest

_ANSWER_FORMAT = 3
_FLAG_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "TPU_LIBRARY_PATH")
_MIN_SECONDS = 600
_MAX_LOG_LENGTH = 2000
_KEPT_TPU_VARIABLES = ("TPU_LIBRARY_PATH",)
_ENV = {
    "JAX_PLATFORMS": "cpu",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "true",  # Even compiling takes libtpu's lock file.
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_LOG_DIR": "disabled",
    # Without these two, libtpu logs errors that look fatal and are not.
    "TPU_ACCELERATOR_TYPE": "v5litepod-8",
    "TPU_WORKER_HOSTNAMES": "localhost",
}


def _topology(tpu: TpuTarget) -> dict[str, Any]:
    """Return the arguments for JAX's `get_topology_desc`."""
    bounds = tpu.host_bounds and tuple(tpu.host_bounds)
    given = {"chip_config_name": tpu.chip_config, "chips_per_host_bounds": bounds}
    return {"topology": tpu.topology, **{name: value for name, value in given.items() if value}}


class Compiler:
    def __init__(self, plan: PluginPlan, installed: CompilerPlan) -> None:
        self._plan = plan
        self.installed = installed
        self._store = AnswerStore([Path(installed.cache), Path(plan.folder, "answers")])
        self._log = Path(plan.folder, f"libtpu-{os.getpid()}.log")
        self._server: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._descriptions: dict[str, Description] = {}
        self._env: dict[str, str] = {}
        self._identity: list[object] = []
        self._lock = threading.RLock()  # A test may compile in several threads.

    def read_flags(self) -> None:
        """Take libtpu's flags from the environment, as a TPU's client does when it is made."""
        env = {n: v for n, v in os.environ.items() if n in _KEPT_TPU_VARIABLES or n[:4] != "TPU_"}
        ours = ("--xla_force_host_platform_device_count", "--xla_dump_")
        flags = [flag for flag in env.get("XLA_FLAGS", "").split() if not flag.startswith(ours)]
        path = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), self._plan.folder]))
        env |= {**_ENV, "XLA_FLAGS": " ".join(flags), "PYTHONPATH": path}
        if any(env.get(name) != self._env.get(name) for name in _FLAG_VARIABLES):
            self.stop()
        self._env = env
        self._identity = [_ANSWER_FORMAT, self.installed.build, flags, env.get("LIBTPU_INIT_ARGS")]
        # `import libtpu` points this at the installed library, which the plan already names.
        library = Path(env.get("TPU_LIBRARY_PATH", ""))
        if library.is_file() and not library.is_relative_to(sys.prefix):
            self._identity += [library.stat().st_size, library.stat().st_mtime_ns]

    def describe(self, tpu: TpuTarget) -> Description:
        if tpu.name not in self._descriptions:
            request = CompilerRequest(_topology(tpu))
            answer, _ = self._stored(tpu, "describe", Description, lambda: request)
            if isinstance(answer, Refused):
                raise CompilerUnusable(answer.message)
            self._descriptions[tpu.name] = answer
        return self._descriptions[tpu.name]

    def compile(
        self,
        tpu: TpuTarget,
        key: str,
        code: Callable[[], bytes],
        settings: CompileSettings,
        keeps_refusal: bool = False,
    ) -> tuple[Accepted | Refused, bool]:
        """Return the answer, and whether it was stored."""

        def request() -> CompilerRequest:
            return CompilerRequest(_topology(tpu), code(), settings)

        return self._stored(tpu, f"{key} {settings}", Accepted, request, keeps_refusal)

    def listing(self, tpu: TpuTarget, code: bytes, settings: CompileSettings) -> Listing:
        answer = self._send(CompilerRequest(_topology(tpu), code, settings, wants_listing=True))
        if not isinstance(answer, Listing):
            raise CompilerUnusable(answer.message)
        return answer

    def _stored(
        self,
        tpu: TpuTarget,
        subject: str,
        kind: type[Any],
        request: Callable[[], CompilerRequest],
        keeps_refusal: bool = False,
    ) -> tuple[Any, bool]:
        if not self._env:
            self.read_flags()
        key = hashlib.sha256(repr([self._identity, _topology(tpu), subject]).encode()).hexdigest()
        try:
            return self._store.get(key, kind, lambda: self._send(request()), keeps_refusal)
        except OSError as error:
            raise CompilerUnusable(str(error)) from None

    def _send(self, request: CompilerRequest) -> Any:
        with self._lock:
            if self._server and self._server[0].poll() is not None:
                self.stop()
            process, connection = self._server = self._server or self._start()
            seconds = self._plan.test_timeout and max(self._plan.test_timeout, _MIN_SECONDS)
            self._log.write_bytes(b"")
            try:
                connection.send(request)
                answer = connection.recv() if connection.poll(seconds or None) else None
                ending = f"gave no answer in {seconds:g} s"
            except (EOFError, OSError):
                answer, ending = None, f"crashed (exit status {process.wait()})"
            except BaseException:
                self.stop()  # Its late answer would be taken for the next program's.
                raise
            if isinstance(answer, str):
                raise CompilerUnusable(answer)
            if answer is not None:
                return answer
            self.stop()
            log = self._log.read_text(errors="replace")[:_MAX_LOG_LENGTH]
            return Refused(f"libtpu {ending}.\n{log}".strip(), is_crash=True)

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = multiprocessing.Pipe()
        with theirs, self._log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", CompilerRequest.__module__, str(theirs.fileno())],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )
        return process, ours

    def stop(self) -> None:
        if self._server:
            (process, connection), self._server = self._server, None
            connection.close()
            with contextlib.suppress(OSError):
                process.kill()
            process.wait()
