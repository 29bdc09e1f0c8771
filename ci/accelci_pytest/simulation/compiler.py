"""Asking libtpu about a program, once for each program, compiler, flags and target."""

import contextlib
import functools
import hashlib
import io
import multiprocessing
import os
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from accelci_pytest.protocol import CompilerPlan, PluginPlan, TpuTarget
from accelci_pytest.simulation import jax_internals
from accelci_pytest.simulation.answers import Answer, AnswerStore

_ANSWER_FORMAT = 1
_MIN_SECONDS = 600
_LOG_TAIL = 2000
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


class CompilerUnusable(Exception):
    pass


def digest(module: Any) -> str:
    """Source locations are left out: the same program from another line is the same program."""
    text = module.operation.get_asm(enable_debug_info=False)
    return hashlib.sha256(text.encode()).hexdigest()


def _topology(tpu: TpuTarget) -> dict[str, Any]:
    """Return the arguments for JAX's `get_topology_desc`."""
    given = {"chip_config_name": tpu.chip_config, "chips_per_host_bounds": tpu.host_bounds}
    return {"topology": tpu.topology, **{name: value for name, value in given.items() if value}}


class Compiler:
    def __init__(self, plan: PluginPlan, installed: CompilerPlan) -> None:
        self._plan = plan
        self.installed = installed
        self._store = AnswerStore([Path(installed.cache), Path(plan.folder, "answers")])
        self._log = Path(plan.folder, f"libtpu-{os.getpid()}.log")
        self._server: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._backends: dict[str, jax_internals.TpuBackend] = {}

    @functools.cached_property
    def _env(self) -> dict[str, str]:
        """Taken at first use, so that flags from a conftest count, as they would on a TPU."""
        env = {n: v for n, v in os.environ.items() if n in _KEPT_TPU_VARIABLES or n[:4] != "TPU_"}
        ours = ("--xla_force_host_platform_device_count", "--xla_dump_")
        flags = [flag for flag in env.get("XLA_FLAGS", "").split() if not flag.startswith(ours)]
        path = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), self._plan.folder]))
        return {**env, **_ENV, "XLA_FLAGS": " ".join(flags), "PYTHONPATH": path}

    @functools.cached_property
    def _identity(self) -> list[object]:
        names = (
            "XLA_FLAGS",
            "LIBTPU_INIT_ARGS",
            "JAX_OPTIMIZATION_LEVEL",
            "JAX_MEMORY_FITTING_LEVEL",
        )
        identity: list[object] = [_ANSWER_FORMAT, self.installed.build, *map(self._env.get, names)]
        # `import libtpu` points this at the installed library, which the plan already names.
        library = Path(self._env.get("TPU_LIBRARY_PATH", ""))
        if library.is_file() and not library.is_relative_to(sys.prefix):
            identity += [library.stat().st_size, library.stat().st_mtime_ns]
        return identity

    def backend(self, tpu: TpuTarget) -> jax_internals.TpuBackend:
        if tpu.name not in self._backends:
            answer, _ = self._ask(tpu, "describe", dict)
            if "crashed" in answer:
                raise CompilerUnusable(answer["crashed"])
            self._backends[tpu.name] = jax_internals.TpuBackend(**answer)
        return self._backends[tpu.name]

    def compile(self, tpu: TpuTarget, module: Any, key: str, shardy: bool) -> tuple[Answer, bool]:
        def request() -> dict[str, Any]:
            code = io.BytesIO()
            module.operation.write_bytecode(code)
            devices = module.operation.attributes["mhlo.num_partitions"].value
            return {"code": code.getvalue(), "devices": devices, "shardy": shardy}

        return self._ask(tpu, f"{key} {shardy}", request)

    def _ask(self, tpu: TpuTarget, subject: str, request: Any) -> tuple[Answer, bool]:
        topology = _topology(tpu)
        key = hashlib.sha256(repr([self._identity, topology, subject]).encode()).hexdigest()
        answer, stored = self._store.get(
            key, lambda: self._send({"topology": topology, **request()})
        )
        if "unusable" in answer:
            raise CompilerUnusable(answer["unusable"])
        return answer, stored

    def _send(self, request: dict[str, Any]) -> Answer:
        if self._server and self._server[0].poll() is not None:
            self.stop()
        process, connection = self._server = self._server or self._start()
        seconds = self._plan.test_timeout and max(self._plan.test_timeout, _MIN_SECONDS)
        self._log.write_bytes(b"")
        try:
            connection.send(request)
            if connection.poll(seconds or None):
                answer: Answer = connection.recv()
                return answer
            ending = f"gave no answer in {seconds:g} s"
        except (EOFError, OSError):
            ending = f"crashed (exit status {process.wait()})"
        except BaseException:
            self.stop()  # Its late answer would be taken for the next program's.
            raise
        self.stop()
        log = self._log.read_text(errors="replace")[:_LOG_TAIL]
        return {"crashed": f"libtpu {ending}.\n{log}".strip()}

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = multiprocessing.Pipe()
        with theirs, self._log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "accelci_pytest.simulation.server", str(theirs.fileno())],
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
