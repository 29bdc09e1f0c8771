"""What the rest of accelci may ask of an accelerator."""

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
    """This is what a run's record says about the devices that it used."""

    kind: str  # This is the accelerator's name.
    type: str
    simulated: bool
    chips: int
    devices: int


class HardwareRequest(NamedTuple):
    """The request holds the machine's facts, and the flags and settings that choose devices."""

    machine: "Machine"
    sysroot: Path
    env: Env
    is_ci: bool
    place: Callable[[str], str]  # This names a setting and where its value came from.
    workers: int | None
    simulate: str | None  # The type of hardware to simulate.
    required_type: str | None  # The type that the host must have.
    settings: Any  # The project's. Each accelerator's module has a protocol of those it reads.


class PhaseDevices(NamedTuple):
    """Each worker of a phase gets one lane's variables, and must then see this many devices."""

    lanes: tuple[Env, ...]
    devices: int | None
    # For each lane, the device nodes that only one process at a time can have open.
    chip_nodes: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Target:
    """The target says which devices a run uses, and how its workers divide them."""

    hardware: Hardware
    backend: str  # JAX must run on this platform.
    single: PhaseDevices
    multi: PhaseDevices
    defaults: Env = field(default_factory=dict)  # The user may override these variables.
    fixed: Env = field(default_factory=dict)  # The user may not override these.
    controller: Env = field(default_factory=dict)  # These hide the devices from xdist's controller.
    # Waits for the devices, and keeps other runs off them within the block.
    claim: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    notes: tuple[str, ...] = ()  # The user is told these before the run.

    @property
    def has_cpu_devices(self) -> bool:
        """Tell whether the devices are made on the CPU, in a number that accelci sets."""
        return self.backend == "cpu"


class JaxPackages(NamedTuple):
    """These packages let JAX use an accelerator."""

    extra: str = ""  # This extra of `jax` brings them in.
    runtimes: tuple[str, ...] = ()  # These have version numbers of their own.
    plugins: tuple[str, ...] = ()  # These must have jaxlib's version.
    extras: Mapping[str, str] = {}  # JAX asks for these packages with these extras.


class Inventory(NamedTuple):
    """The inventory is what `doctor` shows of one kind of accelerator."""

    generation: str | None = None
    type: str | None = None
    chips: int = 0
    devices: int = 0
    holders: Sequence["ChipHolder"] = ()
    notes: Sequence[str] = ()


class Accelerator(abc.ABC):
    name: str
    unit: str  # This is what its chips are called, in the plural.
    jax_platforms: str
    visibility_variable: str | None = None
    package_prefix: str | None = None  # Packages whose names start so are for it alone.
    usual_extras: Sequence[str] = ()  # Projects name their own extra for it so, best first.
    needs_jax = True
    runtime: str | None = None  # A package that drives it, and is released apart from JAX.
    has_types = False  # Its hardware comes in named types, which a run can require or simulate.
    has_hosted_runners = False  # A CI service's own runners can test it without any config.
    lanes_are = "Workers"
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
        """Give a rank its part of a host's devices, unless the user has set these variables."""
        return {}
