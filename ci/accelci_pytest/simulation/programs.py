"""The programs that this process lowers and runs, and libtpu's verdict on each."""

import hashlib
import os
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelci_pytest.protocol import ProgramStatus
from accelci_pytest.simulation import jax_internals
from accelci_pytest.simulation.compiler import Compiler, CompilerUnusable, digest
from accelci_pytest.simulation.devices import Simulation

Place = tuple[str, int]
Lowering = Callable[[jax_internals.TpuBackend], Any]
ON_CPU = "placed on the CPU on purpose"


@dataclass(eq=False)
class Program:
    name: str
    key: str
    status: ProgramStatus | None = None
    message: str = ""
    written_at: Place | None = None
    stored: bool = False
    compiler_failed: bool = False
    module: Any = None  # Until it has been compiled.
    shardy: bool = True
    postponed: Lowering | None = None


class Programs:
    def __init__(self, compiler: Compiler, simulation: Simulation) -> None:
        self._compiler = compiler
        self._simulation = simulation
        self._tpu = simulation.tpu
        self.title = f"TPU {simulation.tpu.name} (libtpu {compiler.installed.libtpu})"
        self._used: dict[Program, Place | None] = {}
        self.is_exempt = False  # Whether the test that is running is.
        self.last_lowered: Program | None = None
        self.off: str | None = None  # Why nothing can be checked.

    def watch(self) -> None:
        if self._simulation.failure:
            self.defeated(self._simulation.failure)
            return
        try:
            jax_internals.watch(self._note_lowering, self._note_use)
        except (ImportError, AttributeError) as error:
            self.defeated(str(error))

    def defeated(self, how: str) -> None:
        version = sys.modules["jax"].__version__
        self.off = self.off or f"jax {version} defeats accelci's hooks: {how}"

    def take_used(self) -> dict[Program, Place | None]:
        used, self._used = self._used, {}
        return used

    def put_back(self, used: dict[Program, Place | None]) -> None:
        self._used = used | self._used

    def _note_use(self, program: Program) -> None:
        if program.postponed and not self.is_exempt:
            self._lower(program, program.postponed)
        if program not in self._used:
            stack = traceback.walk_stack(sys._getframe())
            place = None
            if program.status != ProgramStatus.COMPILED:
                place = users_place((frame.f_code.co_filename, line) for frame, line in stack)
            self._used[program] = place

    def _note_lowering(self, client: Any, cpu_module: Any, for_tpu: Lowering) -> Program:
        name = cpu_module.operation.attributes["sym_name"].value.removeprefix("jit_")
        program = self.last_lowered = Program(name, "")
        if self.off or client is not self._simulation.client:
            program.status, program.message = ProgramStatus.NOT_CHECKED, self.off or ON_CPU
        elif self.is_exempt:  # The test may count lowerings. Another that runs it gets it checked.
            program.postponed = for_tpu
        else:
            self._lower(program, for_tpu)
        if not program.key:
            text = f"{digest(cpu_module)} {program.message}"
            program.key = hashlib.sha256(text.encode()).hexdigest()
        return program

    def _lower(self, program: Program, for_tpu: Lowering) -> None:
        program.postponed = None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                program.module = for_tpu(self._compiler.backend(self._tpu))
            program.key, program.shardy = digest(program.module), jax_internals.uses_shardy()
        except (CompilerUnusable, OSError) as error:
            self.off = f"libtpu cannot be used: {error}"
            program.status, program.message = ProgramStatus.NOT_CHECKED, self.off
        except jax_internals.Uncheckable as error:
            program.status, program.message = ProgramStatus.NOT_CHECKED, str(error)
        except Exception as error:
            program.status, program.message = (
                ProgramStatus.REJECTED,
                f"{type(error).__name__}: {error}",
            )
            program.written_at = users_place(jax_internals.source_frames(error))

    def decide(self, program: Program) -> None:
        if program.postponed:  # A fixture ran it, for an exempt test first.
            self._lower(program, program.postponed)
        if program.status is not None:
            return
        try:
            answer, program.stored = self._compiler.compile(
                self._tpu, program.module, program.key, program.shardy
            )
            program.status = (
                ProgramStatus.COMPILED if "memory" in answer else ProgramStatus.REJECTED
            )
            program.message = answer.get("rejection") or answer.get("crashed", "")
        except (CompilerUnusable, OSError) as error:
            program.status, program.message = (
                ProgramStatus.NOT_CHECKED,
                f"libtpu could not take it: {error}",
            )
            program.compiler_failed = True
        program.module = None


def users_place(frames: Iterable[Place]) -> Place | None:
    """The innermost frame in the project, or else in any library but JAX."""
    jax = Path(sys.modules["jax"].__path__[0])
    not_theirs = (
        f"{jax}{os.sep}",
        f"{jax}lib{os.sep}",
        f"{Path(__file__).parents[1]}{os.sep}",
        "<",
    )
    library = None
    for file, line in frames:
        if file.startswith(not_theirs):
            continue
        if "site-packages" in file:
            is_runner = any(
                f"/{name}/" in file for name in ("_pytest", "pluggy", "xdist", "execnet")
            )
            library = library or (None if is_runner else (file, line))
        elif not file.startswith(sysconfig.get_path("stdlib")):
            return file, line
    return library
