"""The `tpu_compiler` fixture, which compiles for any TPU from shapes alone."""

import difflib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pytest

from accelci_pytest.protocol import LevelName, PluginPlan, ProgramStatus, TpuTarget
from accelci_pytest.simulation.findings import Ledger
from accelci_pytest.simulation.level import CompilerUnusable, CompileSettings, Level, Refused

if TYPE_CHECKING:
    from accelci_pytest.simulation.judge import Judge


class Rejected(Exception):
    """A TPU would refuse the function, for instance because it exceeds HBM."""


@dataclass(frozen=True)
class Memory:
    """The bytes that a program needs on each device, and the device's HBM."""

    arguments: int
    outputs: int
    temporaries: int
    aliased: int  # The part of the outputs that reuses donated arguments.
    code: int
    hbm: int

    @property
    def total(self) -> int:
        return self.arguments + self.outputs + self.temporaries + self.code - self.aliased

    @property
    def fits(self) -> bool:
        return self.total <= self.hbm


class TpuCompiler:
    Rejected = Rejected

    def __init__(self, tpu: TpuTarget, level: Level, judge: "Judge", ledger: Ledger) -> None:
        self.name, self.devices, self.hbm = tpu.name, tpu.devices, tpu.hbm
        self._tpu, self._level, self._judge, self._ledger = tpu, level, judge, ledger

    def mesh(self, **axes: int) -> Any:
        """Make a mesh for NamedSharding and shard_map, such as `mesh(data=8, model=8)`."""
        import jax

        kinds = (jax.sharding.AxisType.Auto,) * len(axes)
        mesh = jax.sharding.AbstractMesh(tuple(axes.values()), tuple(axes), axis_types=kinds)
        if mesh.size > self.devices:
            raise ValueError(f"The mesh has {mesh.size} devices; a {self.name} has {self.devices}.")
        return mesh

    def compile(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Memory:
        """Compile for arguments that are arrays or `jax.ShapeDtypeStruct`s, sharded or not."""
        import jax

        from accelci_pytest.simulation.jax_internals import devices, lowering
        from accelci_pytest.simulation.judge import Subject

        jitted: Any = function if hasattr(function, "trace") else jax.jit(function)
        subject = Subject(getattr(function, "__name__", "the function"))
        try:
            with devices.traced_for_chip(*self._level.describe(self._tpu).chip):
                traced = jitted.trace(*args, **kwargs)
                module, kernels = lowering.traced_for_tpu(traced)
            subject.definition, subject.shapes = lowering.origin_of(traced.jaxpr)
            subject.identify(lowering.text_of(module), kernels)
            self._ledger.on_compile_only(module)
            ids = tuple(range(lowering.partitions_of(module)))
            answer = self._judge.verdict(
                subject, module, CompileSettings(ids, lowering.uses_shardy())
            )
        except CompilerUnusable as error:
            raise RuntimeError(f"libtpu cannot compile for a {self.name}: {error}") from None
        if isinstance(answer, Refused):
            self._judge.count(subject, ProgramStatus.REJECTED, answer.message)
            rejected = Rejected(f"TPU {self.name}: {answer.message}")
            self._judge.rejection(subject, rejected).seen_from_here().attach_to(rejected)
            raise rejected
        self._judge.count_acceptance(subject, answer)
        self._judge.note_use(replace(subject, name=f"{subject.name} for {self.name}"), answer)
        if self._level.name is LevelName.LOWERING:
            self._ledger.use_stand_ins("only libtpu knows all the memory that a program needs")
        return Memory(**answer.needs._asdict(), hbm=self.hbm)


class CompilerFixture:
    def __init__(self, plan: PluginPlan, level: Level, ledger: Ledger) -> None:
        self._plan, self._level, self._ledger = plan, level, ledger

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[_FIXTURE] = self

    def compilers(self) -> Callable[[str], TpuCompiler]:
        plan, level, ledger = self._plan, self._level, self._ledger
        if not (plan.compiler or plan.simulation):
            pytest.skip("tpu_compiler needs libtpu or a simulated TPU, and this run has neither")
        from accelci_pytest.simulation.judge import Judge

        types = {name: tpu for tpu in plan.tpu_types() for name in tpu.spellings}

        @functools.cache
        def for_type(name: str) -> TpuCompiler:
            spelling = name.strip().lower().replace("_", "-")
            if spelling not in types:
                nearest = ", ".join(difflib.get_close_matches(spelling, types)) or "v5e-8"
                raise ValueError(f"Unknown TPU type {name!r}. Did you mean {nearest}?")
            tpu = types[spelling]
            return TpuCompiler(tpu, level, Judge(plan, level, tpu, ledger), ledger)

        return for_type

    def pytest_unconfigure(self) -> None:
        self._level.stop()


_FIXTURE = pytest.StashKey[CompilerFixture]()


@pytest.fixture(scope="session")
def tpu_compiler(pytestconfig: pytest.Config) -> Callable[[str], TpuCompiler]:
    """`tpu_compiler("v5p-128").compile(f, *shapes)` gives memory figures; no TPU is needed."""
    return pytestconfig.stash[_FIXTURE].compilers()
