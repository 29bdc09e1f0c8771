"""The usual path: the tests see a TPU, JAX gets the TPU's lowering, and rejections are raised."""

import re
from typing import Any, NoReturn

from accelci_pytest.simulation.cpu import CpuRunner
from accelci_pytest.simulation.devices import SimulatedDevices
from accelci_pytest.simulation.jax_internals import lowering
from accelci_pytest.simulation.jax_internals.lowering import Lowering, TpuLowering
from accelci_pytest.simulation.judge import Judge
from accelci_pytest.simulation.program import (
    EXEMPT,
    INSPECTS_SHARDING,
    AwaitsVerdict,
    NotChecked,
    Program,
    Spare,
)

# Operations that the CPU cannot compile as they are. Sharding annotations suit any compiler.
_TPU_ONLY_OPERATION = re.compile(
    r"custom_call @(?!Sharding|SPMD|xla\.sdy)|stablehlo\.(send|recv)|mhlo\.layout_mode"
)


class SeenAsTpu:
    def __init__(self, chips: SimulatedDevices, cpu: CpuRunner, judge: Judge) -> None:
        self._chips, self._cpu, self._judge = chips, cpu, judge

    def lower(self, program: Program, wanted: Lowering) -> Any:
        """Return the lowering that JAX gets."""
        tpu = None if program.state == NotChecked(EXEMPT) else self._for_tpu(program, wanted)
        if tpu is None:
            return self._cpu.lower(program, wanted, takes_tpu_branches=False)
        text = lowering.text_of(tpu.result.module)
        program.identify(text, tpu.kernels)
        if tpu.kernels and not program.survey.kernels:
            # The lowering rule of one of the user's own primitives has made the kernel.
            program.survey = program.survey._replace(kernels=1, has_open_loop=True)
        if "@InspectSharding" in text:
            program.state = INSPECTS_SHARDING
        if is_checked := isinstance(program.state, AwaitsVerdict):
            program.state = AwaitsVerdict(self._cpu.obstacle_to(program))
        needs_own_lowering = tpu.has_rules_of_its_own or _TPU_ONLY_OPERATION.search(text)
        if needs_own_lowering and not program.cpu_obstacle:
            cpu = self._cpu.lower(program, wanted, takes_tpu_branches=is_checked)
            program.spare = Spare(cpu_lowering=cpu)
        return tpu.result

    def _for_tpu(self, program: Program, wanted: Lowering) -> TpuLowering | None:
        try:
            return wanted.for_tpu(self._chips.as_tpu, every_kernel=False)
        except Exception as error:
            if isinstance(program.state, NotChecked):
                return None
            self.reject(program, error)

    def reject(self, program: Program, error: Exception, is_fatal: bool = False) -> NoReturn:
        self._judge.raise_rejection(program, error, is_fatal)

    def shows_tpu_analysis(self, program: Program) -> bool:
        return True
