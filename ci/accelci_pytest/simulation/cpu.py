"""Run a program on the CPU in the TPU's place, or say why the CPU leaves it out."""

import time
from typing import Any

import jax

from accelci_pytest.protocol import SimulationPlan
from accelci_pytest.simulation.devices import SimulatedDevices
from accelci_pytest.simulation.findings import Ledger, TpuFailure, as_reason
from accelci_pytest.simulation.jax_internals import interpreter
from accelci_pytest.simulation.jax_internals.hooks import Execution
from accelci_pytest.simulation.jax_internals.lowering import Lowering
from accelci_pytest.simulation.jax_internals.rounding import Rounding
from accelci_pytest.simulation.program import (
    ON_CPU,
    AwaitsVerdict,
    NotChecked,
    Program,
    Runnable,
)

# A program is heavy if the CPU would need longer than this to run it.
_LIGHT_SECONDS = 0.02


class CpuRunner:
    def __init__(self, plan: SimulationPlan, chips: SimulatedDevices, ledger: Ledger) -> None:
        self._plan, self._chips, self._ledger = plan, chips, ledger
        self.is_rounding = plan.precision
        # JAX has cached a program that is left out only because this test has stand-in values.
        self.has_test_specific_lowerings = False

    def lower(self, program: Program, lowering: Lowering, takes_tpu_branches: bool) -> Any:
        """Return the CPU's lowering.

        If lowering fails for a program that awaits a verdict, note the obstacle and return None.
        """
        takes_vectors = self._chips.description.matrix_unit_takes_vectors
        rounding = Rounding(takes_vectors) if self.is_rounding else None
        try:
            result = lowering.for_cpu(self._chips.as_cpu, rounding, takes_tpu_branches)
        except Exception as error:
            if not isinstance(program.state, AwaitsVerdict):
                raise
            program.state = AwaitsVerdict(obstacle_from(program, error))
            return None
        if rounding and rounding.was_applied:
            self._ledger.has_rounded = True
        return result

    def obstacle_to(self, program: Program) -> str | None:
        """Say why the CPU will not run a program, as far as its jaxpr shows."""
        survey, name = program.survey, program.name
        has_kernels = survey.kernels > 0
        if self._plan.compile_only and (has_kernels or is_heavy(program)):
            return f"--compile-only runs no {'kernel' if has_kernels else 'heavy program'}"
        if survey.seconds > self._plan.cpu_time_limit:
            return (
                f"the CPU would need about {survey.seconds:.0f} s for {name}, over cpu-time-limit"
            )
        if reason := self.obstacle_from_stand_ins(program):
            self.has_test_specific_lowerings = True
        return reason

    def obstacle_from_stand_ins(self, program: Program) -> str | None:
        """Return the test's stand-in reason, if it has one and the program may take long."""
        # A light program still runs, since the test may need its result to reach the next one.
        is_light = not is_heavy(program) and not program.survey.has_open_loop
        return None if is_light else self._ledger.notes.stand_in_reason

    def obstacle_from_hosts(self, program: Program) -> str | None:
        if program.survey.kernels and len(program.hosts) > 1:
            return "JAX's TPU interpreter cannot run a kernel on the devices of several hosts"
        return None

    def obstacle_from_size(self, program: Program, size: int) -> str | None:
        if size <= self._plan.host_memory:
            return None
        return f"{program.name} needs more memory than this machine has"

    def run(self, program: Program, execution: Execution) -> Any:
        if not program.survey.kernels or program.state == NotChecked(ON_CPU):
            return execution.run()
        notes, start = self._ledger.notes, time.monotonic()
        left = max(self._plan.cpu_time_limit - notes.kernel_seconds, 0.01)
        may_give_up = isinstance(program.state, Runnable)
        try:
            return interpreter.run(execution.run, left if may_give_up else None)
        except interpreter.KernelFault as fault:
            error = jax.errors.JaxRuntimeError(f"INTERNAL: {fault}")
            message = f"JAX's TPU interpreter finds a fault in {program.name}: {fault}"
            TpuFailure(message, ()).seen_from_here().attach_to(error)
            raise error from None
        finally:
            notes.kernel_seconds += time.monotonic() - start


def is_heavy(program: Program) -> bool:
    return program.survey.seconds > _LIGHT_SECONDS


def obstacle_from(program: Program, error: Exception) -> str:
    who = "JAX's TPU interpreter" if program.survey.kernels else "the CPU"
    kind = "" if isinstance(error, interpreter.CannotInterpret) else f"{type(error).__name__}: "
    return f"{who} cannot run {program.name}: {as_reason(kind + str(error))}"
