"""A program of the tests, and the states that it goes through."""

from dataclasses import dataclass, field
from typing import Any

from accelci_pytest.simulation.findings import TpuFailure
from accelci_pytest.simulation.jax_internals.survey import Survey
from accelci_pytest.simulation.judge import Subject
from accelci_pytest.simulation.level import Acceptance

ON_CPU = "placed on the CPU on purpose"
EXEMPT = "exempted by the no_compile_check marker or in config"
CHECK_IS_OFF = "the check is off"


@dataclass(frozen=True)
class NotChecked:
    """Run on the CPU, without a verdict from the level."""

    reason: str


INSPECTS_SHARDING = NotChecked("calls Python while it compiles, to inspect a sharding")


@dataclass(frozen=True)
class AwaitsVerdict:
    """Lowered for the TPU, but not compiled yet."""

    cpu_obstacle: str | None = None  # Why the CPU will not run it, if that is known already.


@dataclass(frozen=True)
class Runnable:
    """Accepted by the level, and run on the CPU."""

    acceptance: Acceptance


@dataclass(frozen=True)
class LeftOut:
    """Accepted by the level but not run on the CPU, so each run gives stand-in values."""

    acceptance: Acceptance
    cpu_obstacle: str


@dataclass(frozen=True)
class RejectedLater:
    """Refused for a TPU while the tests see a CPU. The program runs, and its test fails later."""

    failure: TpuFailure


State = NotChecked | AwaitsVerdict | Runnable | LeftOut | RejectedLater


@dataclass(frozen=True)
class Spare:
    """Whichever of a program's two lowerings JAX did not get. None means to use JAX's."""

    tpu_module: Any = None
    cpu_lowering: Any = None


@dataclass(eq=False)
class Program(Subject):
    state: State = field(default_factory=AwaitsVerdict)
    survey: Survey = field(default_factory=Survey)
    spare: Spare = field(default_factory=Spare)
    hosts: tuple[int, ...] = ()  # The processes that have its devices, once it is compiled.
    device_ids: tuple[int, ...] = ()

    @property
    def devices_per_host(self) -> int:
        return len(self.device_ids) // len(self.hosts)

    @property
    def key_across_hosts(self) -> str:
        # A program that inspects a sharding holds an address, so its key differs between hosts.
        return f"{'' if self.state == INSPECTS_SHARDING else self.key} {self.device_ids}"

    @property
    def cpu_obstacle(self) -> str | None:
        return self.state.cpu_obstacle if isinstance(self.state, AwaitsVerdict | LeftOut) else None
