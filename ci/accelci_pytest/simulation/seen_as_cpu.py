"""The path for `tpu-identity = false`: the tests see a CPU, and JAX gets the CPU's lowering.

Each program is also lowered for the TPU on the side. The code under test sees a CPU, so it must
not be able to catch a TPU's rejection. The test fails when its set-up, call or teardown ends.
"""

from typing import Any

from accelci_pytest.simulation.cpu import CpuRunner
from accelci_pytest.simulation.devices import SimulatedDevices
from accelci_pytest.simulation.jax_internals import devices, lowering
from accelci_pytest.simulation.jax_internals.lowering import Lowering, TpuLowering
from accelci_pytest.simulation.judge import Judge
from accelci_pytest.simulation.program import (
    INSPECTS_SHARDING,
    AwaitsVerdict,
    NotChecked,
    Program,
    RejectedLater,
    Spare,
)


class SeenAsCpu:
    def __init__(self, chips: SimulatedDevices, cpu: CpuRunner, judge: Judge) -> None:
        self._chips, self._cpu, self._judge = chips, cpu, judge

    def lower(self, program: Program, wanted: Lowering) -> Any:
        """Return the lowering that JAX gets."""
        tpu = None if isinstance(program.state, NotChecked) else self._for_tpu(program, wanted)
        if not program.cpu_obstacle:
            cpu = self._cpu.lower(program, wanted, takes_tpu_branches=False)
            if cpu is not None:
                program.spare = Spare(tpu_module=tpu.result.module if tpu else None)
                return cpu
        assert tpu is not None
        return tpu.result

    def _for_tpu(self, program: Program, wanted: Lowering) -> TpuLowering | None:
        try:
            with devices.as_chip(*self._chips.description.chip):
                # Code that sees a CPU often sets `interpret=True`, which it would not do on a TPU.
                tpu = wanted.for_tpu(self._chips.as_tpu, every_kernel=True)
        except Exception as error:
            if lowering.is_for_other_platforms(error):
                program.state = NotChecked("calls a function that was exported for the CPU")
            else:
                self.reject(program, error)
            return None
        text = lowering.text_of(tpu.result.module)
        program.identify(text, tpu.kernels)
        if "@CustomSPMDPartitioning" in text:
            program.state = NotChecked("uses custom_partitioning")
        elif "@InspectSharding" in text:
            program.state = INSPECTS_SHARDING
        else:
            program.state = AwaitsVerdict(self._cpu.obstacle_to(program))
        return tpu

    def reject(self, program: Program, error: Exception, is_fatal: bool = False) -> None:
        if program.cpu_obstacle:  # The CPU cannot run it either, so the error cannot wait.
            self._judge.raise_rejection(program, error, is_fatal)
        program.state = RejectedLater(self._judge.rejection(program, error))

    def shows_tpu_analysis(self, program: Program) -> bool:
        return program.cpu_obstacle is not None
