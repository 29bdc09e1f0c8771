"""Implement `Level` with libtpu's answers."""

import os
import types
from collections.abc import Callable
from typing import Any

from accelci_pytest.protocol import (
    CompilerPlan,
    Compiling,
    Figures,
    KernelFigures,
    LevelName,
    PluginPlan,
    TpuTarget,
)
from accelci_pytest.simulation.inspection import Inspector
from accelci_pytest.simulation.level import (
    Acceptance,
    Description,
    Estimate,
    KnownBad,
    Level,
    Needs,
    Placement,
    Refused,
    Submission,
)
from accelci_pytest.simulation.libtpu.answers import Accepted, Listing
from accelci_pytest.simulation.libtpu.compiler import Compiler

_NO_SUCH_TARGET = "accelci_known_bad"


class CompiledByLibtpu(Acceptance):
    def __init__(
        self,
        accepted: Accepted,
        listing_of: Callable[[Any], Listing],
        kernels: tuple[KernelFigures, ...],
    ) -> None:
        self._accepted, self._listing_of, self._kernels = accepted, listing_of, kernels
        parts = ("argument", "output", "alias", "temp", "generated_code")
        self.needs = Needs(*map(accepted.bytes_for, parts))

    def placement(self, module: Any) -> Placement:
        accepted = self._accepted
        return Placement(
            list(map(bytes.fromhex, accepted.input_shardings)),
            list(map(bytes.fromhex, accepted.output_shardings)),
            accepted.output_memory_kinds,
        )

    def analysis(self, module: Any, method: str) -> Any:
        if method == "runtime_executable":  # libtpu's executable is in another process.
            return None
        if method == "memory_analysis":
            return types.SimpleNamespace(**self._accepted.memory)
        listing = self._listing_of(module)
        return listing.text if method == "as_text" else listing.cost

    def estimate(self) -> Estimate:
        accepted = self._accepted
        seconds = accepted.work["optimal_seconds"]
        figures = Figures(
            hbm=self.needs.arguments + self.needs.new_bytes,
            flops=max(int(accepted.work["flops"]), 0),
            bytes_moved=max(int(accepted.work["bytes accessed"]), 0),
            # XLA adds -1 for each operation that it cannot estimate, and `% 1` takes those out.
            nanoseconds=round((seconds % 1 if seconds < 0 else seconds) * 1e9),
            collectives=tuple((kind, count, size) for kind, count, size in accepted.collectives),
        )
        return Estimate(figures).with_kernels(self._kernels)


class CompilerLevel(Level):
    name = LevelName.COMPILER

    def __init__(self, plan: PluginPlan, installed: CompilerPlan) -> None:
        self._plan, self._compiler = plan, Compiler(plan, installed)
        self.title = f"libtpu {installed.libtpu_version}"
        self._inspector = Inspector()  # Only for the cost figures. The verdict is libtpu's alone.

    def describe(self, tpu: TpuTarget) -> Description:
        return self._compiler.describe(tpu)

    def verdict(self, tpu: TpuTarget, program: Submission) -> tuple[Acceptance | Refused, bool]:
        from accelci_pytest.simulation.jax_internals import lowering

        settings = program.settings

        def code() -> bytes:
            self._plan.emit(Compiling(os.getpid(), program.name))
            return lowering.bytecode_of(program.module)

        def listing_of(module: Any) -> Listing:
            return self._compiler.listing(tpu, lowering.bytecode_of(module), settings)

        answer, from_cache = self._compiler.compile(
            tpu,
            program.key,
            code,
            settings,
            keeps_refusal=program.is_part_of_proof,  # A proof ignores stale source lines.
        )
        if not from_cache:
            self._plan.emit(Compiling(os.getpid(), None))
        if isinstance(answer, Refused):
            return answer, from_cache
        kernels = self._inspector.kernel_figures(tpu, program)
        return CompiledByLibtpu(answer, listing_of, kernels), from_cache

    def known_bad(self) -> KnownBad:
        import jax

        def cpu_only(x: Any) -> Any:
            on_tpu = jax.ffi.ffi_call(_NO_SUCH_TARGET, jax.ShapeDtypeStruct(x.shape, x.dtype))
            return jax.lax.platform_dependent(x, tpu=on_tpu, default=lambda x: -x)

        return KnownBad(cpu_only, _NO_SUCH_TARGET)

    def on_jax_import(self) -> None:
        from accelci_pytest.simulation.jax_internals import devices

        devices.open_version_gates()

    def on_backend_start(self) -> None:
        self._compiler.read_flags()
        self._inspector.read_flags()

    def stop(self) -> None:
        self._compiler.stop()
