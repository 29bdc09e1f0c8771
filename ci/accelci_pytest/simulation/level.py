"""The interface between the simulation and the level that judges its programs."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from accelci_pytest.protocol import Figures, KernelFigures, LevelName, TpuTarget


class CompilerUnusable(Exception):
    """The compiler is unavailable, so the program is neither accepted nor refused."""


class NeedsLibtpu(Exception):
    """Code has asked for something that only a program compiled for a TPU has."""


@dataclass(frozen=True)
class CompileSettings:
    """The options of one compilation, as JAX would give them to a TPU."""

    device_ids: tuple[int, ...]
    shardy: bool
    free_inputs: tuple[bool, ...] = (True,)  # Whether the compiler may choose each sharding.
    free_outputs: tuple[bool, ...] = (True,)
    overrides: tuple[tuple[str, Any], ...] = ()  # The user's `compiler_options`.
    effort: tuple[int, int] | None = None  # The optimization and memory fitting levels.


@dataclass(frozen=True)
class Description:
    """The attributes that JAX's client and devices have on one type of TPU."""

    platform_version: str
    devices: Sequence[Mapping[str, Any]]  # The attributes of each of JAX's devices.
    names: Sequence[Sequence[str]]  # The `repr` and the `str` of each.
    matrix_unit_takes_vectors: bool

    @property
    def chip(self) -> tuple[str, int]:
        return self.devices[0]["device_kind"], self.devices[0]["num_cores"]


class Submission(NamedTuple):
    """A program that is lowered for a TPU, and awaits its verdict."""

    name: str
    key: str  # A digest of the module, without its source locations.
    module: Any
    settings: CompileSettings
    is_part_of_proof: bool


@dataclass(frozen=True)
class Refused:
    message: str
    is_crash: bool = False


class Needs(NamedTuple):
    """The bytes of HBM that a program takes on each device, at the least."""

    arguments: int
    outputs: int
    aliased: int  # The part of the outputs that reuses donated arguments.
    temporaries: int = 0
    code: int = 0

    @property
    def new_bytes(self) -> int:
        """Return what a run takes beside its arguments, which exist already."""
        return self.outputs + self.temporaries - self.aliased


class Placement(NamedTuple):
    """Where a program's arguments and results are. Each sharding is a serialised `OpSharding`."""

    input_shardings: Sequence[bytes]
    output_shardings: Sequence[bytes]
    output_memory_kinds: Sequence[str]


class Estimate(NamedTuple):
    figures: Figures
    backlog_key: str = ""  # If given, the CPU's compiler is still to complete the figures.

    def with_kernels(self, kernels: tuple[KernelFigures, ...]) -> "Estimate":
        return self._replace(figures=self.figures._replace(kernels=kernels))


class Acceptance(abc.ABC):
    """A level's results for a program that it has accepted.

    The methods take the module as an argument, since storing it would keep JAX from freeing it.
    """

    needs: Needs
    warnings: Sequence[str] = ()  # Why a TPU may reject it after all.

    @abc.abstractmethod
    def placement(self, module: Any) -> Placement: ...

    @abc.abstractmethod
    def analysis(self, module: Any, method: str) -> Any:
        """Return the result of a method of JAX's `Compiled`, or None to use the CPU's.

        Raise NeedsLibtpu if this level cannot provide it.
        """

    @abc.abstractmethod
    def estimate(self) -> Estimate | None:
        """Return what the program costs, or None if the run keeps no figures."""


class KnownBad(NamedTuple):
    """A function of one array that only the CPU can run, and a phrase from its rejection."""

    function: Callable[[Any], Any]
    phrase: str


class Level(abc.ABC):
    name: LevelName
    title: str  # Names the level in the message of a rejection.

    @abc.abstractmethod
    def describe(self, tpu: TpuTarget) -> Description: ...

    @abc.abstractmethod
    def verdict(self, tpu: TpuTarget, program: Submission) -> tuple[Acceptance | Refused, bool]:
        """Return the verdict, and whether it came from the cache."""

    @abc.abstractmethod
    def known_bad(self) -> KnownBad:
        """Return a function that this level must reject, to prove that the check works."""

    def on_jax_import(self) -> None:  # noqa: B027
        pass

    def on_backend_start(self) -> None:  # noqa: B027
        pass

    def stop(self) -> None:  # noqa: B027
        pass
