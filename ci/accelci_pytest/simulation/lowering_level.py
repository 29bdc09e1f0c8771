"""The lowering level, which needs jaxlib alone.

JAX's own TPU lowering has passed each program before it gets here. What is left to judge without
a compiler is whether its arguments, results and kernels fit, and what libtpu is known to refuse.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from accelci_pytest.protocol import LevelName, TpuTarget
from accelci_pytest.simulation import memory
from accelci_pytest.simulation.cost.estimator import Estimator
from accelci_pytest.simulation.inspection import Inspector
from accelci_pytest.simulation.level import (
    Acceptance,
    Description,
    Estimate,
    KnownBad,
    Level,
    Needs,
    NeedsLibtpu,
    Placement,
    Refused,
    Submission,
)

_CPU_ONLY_PRIMITIVE = "accelci_known_bad"


class Buffer(NamedTuple):
    """One device's part of an argument or a result."""

    size: int
    is_in_hbm: bool = True
    is_donated: bool = False


def needs_of(arguments: Sequence[Buffer], results: Sequence[Buffer]) -> Needs:
    """Return a lower bound, which assumes no padding and that results reuse all donated bytes."""
    given = [buffer for buffer in arguments if buffer.is_in_hbm]
    outputs = sum(buffer.size for buffer in results if buffer.is_in_hbm)
    donated = sum(buffer.size for buffer in given if buffer.is_donated)
    return Needs(sum(buffer.size for buffer in given), outputs, min(donated, outputs))


class LoweredByJax(Acceptance):
    def __init__(
        self, needs: Needs, devices: int, warnings: Sequence[str], estimate: Estimate | None = None
    ) -> None:
        self.needs, self.warnings = needs, warnings
        self._devices, self._estimate = devices, estimate

    def estimate(self) -> Estimate | None:
        return self._estimate

    def placement(self, module: Any) -> Placement:
        from accelci_pytest.simulation.jax_internals import signature

        arguments, results = signature.with_shardings(module, self._devices)
        return Placement(
            [value.serialised_sharding for value in arguments],
            [value.serialised_sharding for value in results],
            [value.memory_kind for value in results],
        )

    def analysis(self, module: Any, method: str) -> Any:
        raise NeedsLibtpu(f"only libtpu can answer {method}()")


class LoweringLevel(Level):
    name = LevelName.LOWERING
    title = "lowering level"

    def __init__(self, estimator: Estimator | None = None) -> None:
        self._estimator, self._inspector = estimator, Inspector()

    def on_backend_start(self) -> None:
        self._inspector.read_flags()

    def describe(self, tpu: TpuTarget) -> Description:
        cores = range(tpu.devices // math.prod(tpu.sides))
        # A TPU numbers a chip's cores first, and then its chips with x running fastest.
        places = itertools.product(*map(range, reversed(tpu.sides)), cores)
        devices, names = [], []
        for number, (z, y, x, core) in enumerate(places):
            devices.append(
                {
                    "platform": "tpu",
                    "device_kind": tpu.device_kind,
                    "coords": [x, y, z],
                    "core_on_chip": core,
                    "num_cores": tpu.cores_per_device,
                    "device_memory_bytes_limit": tpu.hbm,
                }
            )
            place = f"coords=({x},{y},{z}), core_on_chip={core}"
            long_name = f"TpuDevice(id={number}, process_index=0, {place})"
            names.append((long_name, f"TPU_{number}(process=0,({x},{y},{z},{core}))"))
        # JAX looks for a build date after "TFRT TPU", and without one would take libtpu for old.
        version = f"PJRT C API\n{tpu.device_kind} without libtpu"
        return Description(version, devices, names, tpu.matrix_unit_takes_vectors)

    def verdict(self, tpu: TpuTarget, program: Submission) -> tuple[Acceptance | Refused, bool]:
        from accelci_pytest.simulation.jax_internals import signature

        found = self._inspector.inspect(tpu, program)
        if found.refusal:
            return Refused(found.refusal), False
        devices = len(program.settings.device_ids)
        arguments, results = signature.of(program.module, devices)
        whole = sum(value.whole_size for value in (*arguments, *results))
        if memory.is_large(whole, tpu.hbm):  # Finding the shardings takes a few milliseconds.
            arguments, results = signature.with_shardings(program.module, devices)
        needs = needs_of(_buffers(arguments), _buffers(results))
        if (total := needs.arguments + needs.new_bytes) > tpu.hbm:
            return Refused(_too_large(needs, total, tpu.hbm)), False
        if self._estimator is None or program.is_part_of_proof:
            return LoweredByJax(needs, devices, found.warnings), False
        estimate = self._estimator.estimate(program, (arguments, results))
        estimate = estimate.with_kernels(found.kernels)
        return LoweredByJax(needs, devices, found.warnings, estimate), False

    def known_bad(self) -> KnownBad:
        from jax.extend.core import Primitive
        from jax.interpreters import mlir

        cpu_only = Primitive(_CPU_ONLY_PRIMITIVE)
        cpu_only.def_abstract_eval(lambda x: x)
        mlir.register_lowering(cpu_only, lambda _, x: [x], platform="cpu")
        return KnownBad(lambda x: cpu_only.bind(x), _CPU_ONLY_PRIMITIVE)


def _buffers(values: Sequence[Any]) -> list[Buffer]:
    return [Buffer(v.shard_size, v.memory_kind == "device", v.is_donated) for v in values]


def _too_large(needs: Needs, total: int, hbm: int) -> str:
    shown = memory.gibibytes
    return (
        f"RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used at least {shown(total)} "
        f"of {shown(hbm)} hbm: {shown(needs.arguments)} for arguments, and "
        f"{shown(needs.new_bytes)} for results. Shard them, donate arguments, or use a larger TPU."
    )
