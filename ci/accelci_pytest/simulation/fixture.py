"""The `tpu_compiler` fixture: compile for any TPU type from shapes alone, and read the memory."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest

from accelci_pytest.protocol import PluginPlan, TpuTarget
from accelci_pytest.simulation import jax_internals
from accelci_pytest.simulation.compiler import Compiler, CompilerUnusable, digest


class Rejected(Exception):
    """libtpu does not compile the function, for instance because it exceeds HBM."""


@dataclass(frozen=True)
class Memory:
    """Bytes on each device."""

    arguments: int
    outputs: int
    temporaries: int
    aliased: int  # Outputs that reuse donated arguments.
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

    def __init__(self, tpu: TpuTarget, compiler: Compiler) -> None:
        self.name, self.devices, self.hbm = tpu.name, tpu.devices, tpu.hbm
        self._tpu = tpu
        self._compiler = compiler

    def mesh(self, **axes: int) -> Any:
        """A mesh for NamedSharding and shard_map, such as `mesh(data=8, model=8)`."""
        import jax

        kinds = (jax.sharding.AxisType.Auto,) * len(axes)
        mesh = jax.sharding.AbstractMesh(tuple(axes.values()), tuple(axes), axis_types=kinds)
        if mesh.size > self.devices:
            raise ValueError(f"The mesh has {mesh.size} devices; a {self.name} has {self.devices}.")
        return mesh

    def compile(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Memory:
        """The arguments are arrays or `jax.ShapeDtypeStruct`s, with or without shardings."""
        import jax

        jitted: Any = function if hasattr(function, "trace") else jax.jit(function)
        try:
            with jax_internals.as_on_tpu(self._compiler.backend(self._tpu)):
                lowered = jitted.trace(*args, **kwargs).lower(lowering_platforms=("tpu",))
            module = lowered.compiler_ir()
            answer, _ = self._compiler.compile(
                self._tpu, module, digest(module), jax_internals.uses_shardy()
            )
        except CompilerUnusable as error:
            raise RuntimeError(f"libtpu cannot compile for a {self.name}: {error}") from None
        if "memory" not in answer:
            raise Rejected(f"TPU {self.name}: {answer.get('rejection') or answer['crashed']}")
        parts = ("argument", "output", "temp", "alias", "generated_code")
        arguments, outputs, temporaries, aliased, code = (answer["memory"][part] for part in parts)
        return Memory(arguments, outputs, temporaries, aliased, code, self.hbm)


class CompilerFixture:
    def __init__(self, plan: PluginPlan, compiler: Compiler | None) -> None:
        self._plan = plan
        self._compiler = compiler

    @pytest.fixture(scope="session")
    def tpu_compiler(self) -> Callable[[str], TpuCompiler]:
        """`tpu_compiler("v5p-128").compile(f, *shapes)` gives memory figures; no TPU is needed."""
        if (compiler := self._compiler) is None:
            pytest.skip("tpu_compiler needs libtpu, which this venv does not have")
        types = {name: tpu for tpu in self._plan.tpu_types() for name in tpu.spellings}

        def for_type(name: str) -> TpuCompiler:
            if name not in types:
                nearest = ", ".join(difflib.get_close_matches(name, types)) or "v5e-8"
                raise ValueError(f"Unknown TPU type {name!r}. Did you mean {nearest}?")
            return TpuCompiler(types[name], compiler)

        return for_type

    def pytest_unconfigure(self) -> None:
        if self._compiler:
            self._compiler.stop()
