"""The interface that each kind of accelerator implements."""

import abc
import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # `nox -l` and `accelci --help` need only the accelerators' names.
    from accelci.hardware.machine import ChipHolder, Machine

Env = Mapping[str, str]


@dataclass
class Hardware:
    """The devices that a run used, as its record stores them."""

    kind: str  # The accelerator's name.
    type: str
    simulated: bool
    chips: int
    devices: int


class HardwareRequest(NamedTuple):
    """The machine's facts, and the flags and settings that choose devices."""

    machine: "Machine"
    sysroot: Path
    env: Env
    is_ci: bool
    place: Callable[[str], str]  # Names a setting and its value's origin, for messages.
    workers: int | None
    simulate: str | None  # The type of hardware to simulate.
    required_type: str | None  # The type that the host must have.
    settings: Any  # The project's. Each accelerator's module has a protocol for the keys it reads.


class PhaseDevices(NamedTuple):
    """The variables of each lane of a phase, and how many devices its worker must then see."""

    lanes: tuple[Env, ...]
    devices: int | None
    # For each lane, the device nodes that only one process at a time can have open.
    chip_nodes: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Target:
    """The devices that a run uses, and how its workers divide them."""

    hardware: Hardware
    backend: str  # The platform that JAX must run on.
    single: PhaseDevices
    multi: PhaseDevices
    defaults: Env = field(default_factory=dict)  # Variables that the user may override.
    fixed: Env = field(default_factory=dict)  # Variables that the user may not override.
    controller: Env = field(default_factory=dict)  # Hides the devices from xdist's controller.
    # Waits for the devices, and keeps other runs off them within the block.
    claim: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    notes: tuple[str, ...] = ()  # Shown to the user before the run.

    @property
    def has_cpu_devices(self) -> bool:
        """Tell whether the devices are virtual CPU devices, whose number accelci sets."""
        return self.backend == "cpu"


class JaxPackages(NamedTuple):
    """The packages that let JAX use an accelerator."""

    extra: str = ""  # The extra of `jax` that installs them.
    runtimes: tuple[str, ...] = ()  # Packages with version numbers of their own.
    plugins: tuple[str, ...] = ()  # Packages that must have jaxlib's version.
    extras: Mapping[str, str] = {}  # By package, the extra that JAX requires of it.


class Inventory(NamedTuple):
    """What `doctor` shows of one kind of accelerator."""

    generation: str | None = None
    type: str | None = None
    chips: int = 0
    devices: int = 0
    holders: Sequence["ChipHolder"] = ()
    notes: Sequence[str] = ()


class Accelerator(abc.ABC):
    name: str
    unit: str  # What its chips are called, in the plural.
    jax_platforms: str
    visibility_variable: str | None = None
    package_prefix: str | None = None  # The prefix of the packages that only it needs.
    usual_extras: Sequence[str] = ()  # Common names of a project's extra for it, best first.
    needs_jax = True
    runtime: str | None = None  # A package that drives it, and is released apart from JAX.
    has_types = False  # Its hardware comes in named types, which a run can require or simulate.
    has_hosted_runners = False  # A CI service's own runners can test it without any config.
    lanes_label = "Workers"  # The subject of "... were busy 80% of the time".
    is_scarce = True  # Jobs that need it wait for those that do not.

    def __str__(self) -> str:
        return self.name

    @abc.abstractmethod
    def target(self, request: HardwareRequest) -> Target:
        """Find the devices to test on, and divide them between the workers."""

    def inventory(self, request: HardwareRequest) -> Inventory:
        return Inventory()

    def jax_packages(self, platform: str, cuda_version: int) -> JaxPackages:
        return JaxPackages()

    def describe(self, hardware: Hardware) -> str:
        return f"{self.name.upper()} {hardware.type} ({self.unit}: {hardware.chips})"

    def lane_names(self, hardware: Hardware, lanes: Sequence[Env]) -> list[str]:
        """Name the rows of a run's timeline."""
        return [f"worker {number}" for number in range(len(lanes))]

    def rank_defaults(self, place_on_host: int, sharing: int) -> Env:
        """Return default variables that give a rank its part of a host's devices.

        `sharing` is the number of ranks on the host.
        """
        return {}
