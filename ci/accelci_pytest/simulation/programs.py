"""Take each program through what a TPU would do: lower it, judge it, and run it.

The level gives the verdict. The CPU runs an accepted program, or else it yields stand-in values.
`Programs` implements `hooks.Observer`, which says when each method is called.
"""

from dataclasses import replace
from typing import Any

import jax

from accelci_pytest.protocol import ProgramStatus
from accelci_pytest.simulation import cpu
from accelci_pytest.simulation.cpu import CpuRunner
from accelci_pytest.simulation.devices import SimulatedDevices
from accelci_pytest.simulation.findings import Ledger, Notes, TpuFailure
from accelci_pytest.simulation.jax_internals import hooks, interpreter, lowering, stand_ins
from accelci_pytest.simulation.jax_internals.hooks import Compilation, Execution
from accelci_pytest.simulation.jax_internals.lowering import Lowering
from accelci_pytest.simulation.judge import Judge, digest
from accelci_pytest.simulation.level import CompilerUnusable, Needs, NeedsLibtpu, Refused
from accelci_pytest.simulation.program import (
    CHECK_IS_OFF,
    EXEMPT,
    ON_CPU,
    AwaitsVerdict,
    LeftOut,
    NotChecked,
    Program,
    RejectedLater,
    Runnable,
)
from accelci_pytest.simulation.seen_as_cpu import SeenAsCpu
from accelci_pytest.simulation.seen_as_tpu import SeenAsTpu


class Programs:
    def __init__(
        self, chips: SimulatedDevices, runner: CpuRunner, judge: Judge, ledger: Ledger
    ) -> None:
        self._chips, self._cpu, self._judge, self._ledger = chips, runner, judge, ledger
        self._as_tpu = SeenAsTpu(chips, runner, judge)
        self._as_cpu = SeenAsCpu(chips, runner, judge)

    @property
    def _view(self) -> SeenAsTpu | SeenAsCpu:
        return self._as_tpu if self._chips.has_identity else self._as_cpu

    def lower(self, wanted: Lowering) -> tuple[Any, Program | None]:
        if wanted.client is self._chips.client:
            program = Program(wanted.name, survey=wanted.survey)
            program.definition, program.shapes = lowering.origin_of(wanted.jaxpr)
            if self._ledger.is_exempt or not self._judge.is_on:
                program.state = NotChecked(EXEMPT if self._ledger.is_exempt else CHECK_IS_OFF)
            result = self._view.lower(program, wanted)
        else:
            result = wanted.unchanged()
            if interpreter.is_calling_back() or wanted.client.platform != "cpu":
                return result, None
            program = Program(wanted.name, state=NotChecked(ON_CPU))
        if self._judge.is_on and not program.key:
            program.key = digest(lowering.text_of(result.module), str(program.state))
        return result, program

    def compile(self, program: Program, compilation: Compilation) -> Any:
        module = program.spare.tpu_module or compilation.module
        program.hosts = tuple(sorted({device.process_index for device in compilation.devices}))
        program.device_ids = compilation.settings.device_ids
        if not isinstance(program.state, NotChecked | RejectedLater):
            self._get_verdict(program, module, compilation)
        if not program.cpu_obstacle and (executable := self._for_cpu(program, compilation)):
            return executable
        assert isinstance(program.state, LeftOut)
        placement = program.state.acceptance.placement(module)
        return stand_ins.StandInExecutable(placement, compilation.devices)

    def _get_verdict(self, program: Program, module: Any, compilation: Compilation) -> None:
        numbers = tuple(map(self._chips.number_of, compilation.settings.device_ids))
        obstacle = program.cpu_obstacle
        try:
            answer = self._judge.verdict(
                program, module, replace(compilation.settings, device_ids=numbers)
            )
        except CompilerUnusable as error:
            reason = f"libtpu could not compile it: {error}"
            self._judge.count(program, ProgramStatus.NOT_CHECKED, reason, compiler_failed=True)
            if obstacle:
                message = f"{program.name} is not checked ({reason}), and {obstacle}."
                raise RuntimeError(message) from None
            program.state = NotChecked(reason)
            return
        if isinstance(answer, Refused):
            self._view.reject(program, hooks.compile_error(answer.message), answer.is_crash)
            return
        needs = answer.needs
        size = (needs.arguments + needs.outputs + needs.temporaries) * program.devices_per_host
        obstacle = obstacle or self._cpu.obstacle_from_size(program, size)
        obstacle = obstacle or self._cpu.obstacle_from_hosts(program)
        program.state = LeftOut(answer, obstacle) if obstacle else Runnable(answer)

    def _for_cpu(self, program: Program, compilation: Compilation) -> Any:
        """Return the CPU's executable, or leave the program out and return None."""
        try:
            executable = compilation.on_cpu(program.spare.cpu_lowering)
        except Exception as error:
            if not self.recover(program, error):
                raise
            return None
        if isinstance(program.state, Runnable) and cpu.is_heavy(program):
            size = hooks.temporary_bytes(executable) * program.devices_per_host
            if obstacle := self._cpu.obstacle_from_size(program, size):
                program.state = LeftOut(program.state.acceptance, obstacle)
                return None
        return executable

    def recover(self, program: Program, error: Exception) -> bool:
        if not isinstance(program.state, Runnable):
            return False
        program.state = LeftOut(program.state.acceptance, cpu.obstacle_from(program, error))
        return True

    def compiled(self, program: Program) -> bool:
        self._count(program)
        if isinstance(state := program.state, Runnable | LeftOut):
            self._judge.note_use(program, state.acceptance)
            if self._chips.hbm.is_large(state.acceptance.needs.new_bytes):
                return True
        if self._ledger.meet_other_hosts and len(program.hosts) > 1:
            return True
        return bool(program.survey.kernels) or isinstance(state, LeftOut | RejectedLater)

    def inspected(self, program: Program) -> None:
        if program.cpu_obstacle:
            self._ledger.use_stand_ins(program.cpu_obstacle)

    def _count(self, program: Program) -> None:
        match program.state:
            case RejectedLater(failure):
                self._judge.count_rejection(program, failure)
                self._ledger.notes.add(Notes(unraised=[failure.seen_from_here()]))
            case NotChecked(reason):
                self._judge.count(program, ProgramStatus.NOT_CHECKED, reason)
            case Runnable(acceptance) | LeftOut(acceptance):
                self._judge.count_acceptance(program, acceptance)
            case AwaitsVerdict():
                raise AssertionError(f"JAX has compiled {program.name} past accelci's hooks.")

    def run(self, program: Program, execution: Execution) -> Any:
        state = program.state
        if isinstance(state, RejectedLater):
            self._count(program)
        if not isinstance(state, Runnable | LeftOut):
            self._meet_other_hosts(program, None)
            return self._cpu.run(program, execution)
        self._judge.note_use(program, state.acceptance)
        lacks_memory = self._check_memory(program, state.acceptance.needs, execution)
        reason = program.cpu_obstacle or self._cpu.obstacle_from_stand_ins(program) or lacks_memory
        if not (reason := self._meet_other_hosts(program, reason)):
            try:
                return self._cpu.run(program, execution)
            except interpreter.CannotInterpret as error:
                reason = cpu.obstacle_from(program, error)
        execution.disable_fast_path()
        self._use_stand_ins(reason)
        return stand_ins.results_of(execution.call)

    def _meet_other_hosts(self, program: Program, left_out_for: str | None) -> str | None:
        """Return the reason to leave the program out, if any of its hosts has one."""
        # If one host leaves it out, all must, or they would wait for that host in a collective.
        if (meet := self._ledger.meet_other_hosts) and len(program.hosts) > 1:
            return meet(program.hosts, program.name, program.key_across_hosts, left_out_for)
        return left_out_for

    def _use_stand_ins(self, reason: str) -> None:
        if self._ledger.notes.stand_in_reason is None:
            # A cached program runs from C++, unseen, and its loop might never end on stand-ins.
            hooks.forget_fast_paths()
        self._ledger.use_stand_ins(reason)

    def _check_memory(self, program: Program, needs: Needs, execution: Execution) -> str | None:
        """Raise if HBM is too small. Return a reason if only this machine's memory is."""
        hbm, size = self._chips.hbm, needs.new_bytes
        if not hbm.is_large(size):
            return None
        if shortage := hbm.shortage(execution.devices, size, needs.arguments):
            raise self._out_of_memory(program.name, shortage)
        total = hbm.in_use().total() + size * len(execution.devices)
        obstacle = self._cpu.obstacle_from_size(program, total)
        return f"{obstacle} left" if obstacle else None

    def place_array(self, sharding: Any, size: int) -> None:
        """Raise if a shard of this size does not fit on the devices that it is being sent to."""
        is_checked = self._judge.is_on and not self._ledger.is_exempt
        if is_checked and self._chips.client and self._chips.hbm.is_large(size):
            ours = [d for d in sharding.device_set if d.client is self._chips.client]
            if ours and sharding.memory_kind == "device":
                if shortage := self._chips.hbm.shortage(ours, size):
                    raise self._out_of_memory("an array", shortage)

    def _out_of_memory(self, what: str, shortage: str) -> Exception:
        error: Exception = jax.errors.JaxRuntimeError(shortage)
        message = f"{self._judge.title} has no room for {what}: {shortage}"
        TpuFailure(message, ()).seen_from_here().attach_to(error)
        return error

    def analysis(self, program: Program, module: Any, method: str) -> Any:
        state = program.state
        if not (isinstance(state, Runnable | LeftOut) and self._view.shows_tpu_analysis(program)):
            return None
        try:
            with self._ledger.compiling():
                return state.acceptance.analysis(program.spare.tpu_module or module, method)
        except NeedsLibtpu as lack:
            self._use_stand_ins(str(lack))  # The CPU's answer counts as a stand-in value.
            return None
