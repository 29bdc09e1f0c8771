"""Judge a lowered program's kernels and instructions, without a compiler."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from accelci_pytest.protocol import KernelFigures, TpuTarget
from accelci_pytest.simulation import kernel_memory, known_refusals
from accelci_pytest.simulation.contents import Instruction, ProgramContents
from accelci_pytest.simulation.findings import Place, users_places
from accelci_pytest.simulation.kernel_memory import KernelNeed
from accelci_pytest.simulation.known_refusals import KnownRefusal, Surroundings
from accelci_pytest.simulation.level import Submission

_SOURCE_LINE = re.compile(r'"([^"\n]+\.py)":(\d+)')


class Inspection(NamedTuple):
    refusal: str | None
    warnings: tuple[str, ...]
    kernels: tuple[KernelFigures, ...]


class Inspector:
    def __init__(self) -> None:
        self._flags: str | None = None

    def read_flags(self) -> str:
        """Return libtpu's flags as of the first call. libtpu too reads them once, at start-up."""
        if self._flags is None:
            self._flags = os.environ.get("LIBTPU_INIT_ARGS", "")
        return self._flags

    def kernel_figures(self, tpu: TpuTarget, program: Submission) -> tuple[KernelFigures, ...]:
        from accelci_pytest.simulation.jax_internals import reading

        contents = reading.contents_of(program.module)
        return kernel_memory.figures_of(self._needs(tpu, program, contents))

    def inspect(self, tpu: TpuTarget, program: Submission) -> Inspection:
        from accelci_pytest.simulation.jax_internals import reading

        contents = reading.contents_of(program.module, known_refusals.INSTRUCTIONS)
        refusals = list[str]()
        warnings = [
            f"A kernel of {program.name} is not checked, as accelci cannot read it: {reason}"
            for reason in contents.unreadable
        ]
        version = sys.modules["jax"].__version__
        for row, instruction in _known_refusals(tpu, program, contents.instructions):
            error = row.error.format(name=instruction.name, target=instruction.target)
            if row.holds_for(version):
                refusals.append(error + _location_line(instruction.location))
            else:
                first, last = row.jax_versions
                warnings.append(
                    f"{_at(instruction.location)}A {tpu.generation} rejects this with jax {first} "
                    f"to {last}, and may with {version}: {error}"
                )
        needs = self._needs(tpu, program, contents)
        refusals += [n.refusal + _location_line(n.kernel.location) for n in needs if not n.fits]
        warnings += (_at(n.kernel.location) + n.warning for n in needs if n.is_near_the_limit)
        refusal = next(iter(refusals), None)
        return Inspection(refusal, tuple(dict.fromkeys(warnings)), kernel_memory.figures_of(needs))

    def _needs(
        self, tpu: TpuTarget, program: Submission, contents: ProgramContents
    ) -> list[KernelNeed]:
        if not contents.kernels:
            return []
        options = dict(program.settings.overrides)
        limit = kernel_memory.program_limit(tpu, self.read_flags(), options)
        return [
            n for kernel in contents.kernels for n in kernel_memory.needs_of(kernel, tpu, limit)
        ]


def _known_refusals(
    tpu: TpuTarget, program: Submission, instructions: Sequence[Instruction]
) -> Iterator[tuple[KnownRefusal, Instruction]]:
    module: Any = program.module

    def has_handler_for(target: str) -> bool:
        from accelci_pytest.simulation.jax_internals import reading

        # What a program computes on its host may call the CPU's code.
        return reading.is_registered_for_tpu(target) or reading.computes_on_host(module)

    surroundings = Surroundings(len(program.settings.device_ids), has_handler_for)
    for instruction in instructions:
        for row in known_refusals.TABLE:
            is_about_it = instruction.name in row.instructions and tpu.generation in row.generations
            if is_about_it and row.applies(instruction, surroundings):
                yield row, instruction


def _place(location: str) -> Place | None:
    places = users_places((file, int(line)) for file, line in _SOURCE_LINE.findall(location))
    return next(iter(places), None)


def _at(location: str) -> str:
    place = _place(location)
    return f"{os.path.relpath(place[0])}:{place[1]}: " if place else ""


def _location_line(location: str) -> str:
    """Name the user's line as libtpu does, so that JAX turns Mosaic's errors into MosaicErrors."""
    place = _place(location)
    return (
        '\nat location: loc("operation"("function"("{}":{}:0)))\n'.format(*place) if place else ""
    )
