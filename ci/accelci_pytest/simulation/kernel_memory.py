"""Work out the least VMEM and SMEM that a kernel needs, and compare it with the chip's limits.

The compiler also spills registers into VMEM, by an amount that only libtpu can compute.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from accelci_pytest.protocol import KernelFigures, TpuTarget
from accelci_pytest.simulation.contents import Allocation, Kernel, MemorySpace, Scope

_WARNING_SHARE = 0.8
_LANES, _SUBLANES, _WORD_BITS = 128, 8, 32
_MAX_LISTED = 5
_LIMIT_OPTION = "xla_tpu_scoped_vmem_limit_kib"
_LIMIT_FLAG = re.compile(rf"(?:^|\s)--?{_LIMIT_OPTION}[=\s]\s*['\"]?(-?\d+)")


def size_of(allocation: Allocation) -> int:
    """Return the bytes of all its copies, padded to the smallest tile that Mosaic might choose."""
    bits = int(re.findall(r"\d+", allocation.element)[0])
    least_rows = max(_WORD_BITS // bits, 1)  # Narrow types pack several rows into one.
    *outer, columns = allocation.shape or (1,)
    if not outer:
        return allocation.copies * _rounded_up(columns, least_rows * _LANES) * bits // 8
    *outer, rows = outer
    tile_rows = least_rows
    while tile_rows < min(rows, _SUBLANES):
        tile_rows *= 2
    elements = math.prod(outer) * _rounded_up(rows, tile_rows) * _rounded_up(columns, _LANES)
    return allocation.copies * elements * bits // 8


def _rounded_up(number: int, step: int) -> int:
    return number + -number % step


def _total(allocations: Sequence[Allocation]) -> int:
    return sum(map(size_of, allocations))


def at_the_peak(scope: Scope, space: MemorySpace) -> list[Allocation]:
    """List the allocations that are live when the memory space is fullest."""
    held, peak = list[Allocation](), list[Allocation]()
    for item in scope:
        if not isinstance(item, Allocation):
            peak = max(peak, held + at_the_peak(item, space), key=_total)
        elif item.space is space:
            held.append(item)
    return max(peak, held, key=_total)


class VmemLimit(NamedTuple):
    size: int
    origin: str


def program_limit(tpu: TpuTarget, libtpu_flags: str, options: Mapping[str, Any]) -> VmemLimit:
    """Return the limit for the kernels that set none. A flag's -1 asks for the default."""
    flags = _LIMIT_FLAG.findall(libtpu_flags)
    given = (
        (str(options.get(_LIMIT_OPTION, "")), "compiler_options"),
        (flags[-1] if flags else "", "LIBTPU_INIT_ARGS"),
    )
    for kibibytes, place in given:
        if kibibytes.isdecimal():
            return VmemLimit(int(kibibytes) * 1024, f"{_LIMIT_OPTION} in {place}")
    return VmemLimit(tpu.default_vmem_limit, f"the default of a {tpu.generation}")


class KernelNeed(NamedTuple):
    """What one kernel needs of one memory space."""

    kernel: Kernel
    space: MemorySpace
    allocations: Sequence[Allocation]
    capacity: int
    vmem_limit: VmemLimit | None = None  # Without one, only the capacity counts.

    @property
    def size(self) -> int:
        return _total(self.allocations)

    @property
    def limit(self) -> int:
        return min(self.vmem_limit.size, self.capacity) if self.vmem_limit else self.capacity

    @property
    def fits(self) -> bool:
        return self.size + self._reserved <= self.limit

    @property
    def _reserved(self) -> int:
        # The runtime keeps some words of SMEM for itself, so a kernel cannot have all of it.
        return _WORD_BITS // 8 if self.space is MemorySpace.SMEM else 0

    @property
    def is_near_the_limit(self) -> bool:
        return self.size >= _WARNING_SHARE * self.limit

    @property
    def warning(self) -> str:
        return (
            f"Kernel {self.kernel.name} needs at least {_shown(self.size)} of its "
            f"{_shown(self.limit)} of {self.space.name}. Spills come on top, so it may not fit."
        )

    @property
    def refusal(self) -> str:
        """The error message, which starts like libtpu's since code and tests match on that."""
        space, size = self.space.value, self.size
        if self.vmem_limit and size <= self.capacity:
            excess = (
                f"Scoped allocation with size {_shown(size)} and limit {_shown(self.limit)} "
                f"exceeded scoped vmem limit by {_shown(size - self.limit)}."
            )
        else:
            excess = (
                f"Used {_shown(size)} of {_shown(self.capacity)} {space}. "
                f"Exceeded {space} capacity by {_shown(size + self._reserved - self.capacity)}."
            )
        largest = sorted(self.allocations, key=size_of, reverse=True)
        lines = [
            f"RESOURCE_EXHAUSTED: Ran out of memory in memory space {space} for kernel "
            f"{self.kernel.name}. {excess}",
            f"Largest allocations in {space}, padded to tiles:",
            *(f"  {_shown(size_of(each))}: {_described(each)}" for each in largest[:_MAX_LISTED]),
        ]
        if others := largest[_MAX_LISTED:]:
            lines.append(f"  {_shown(_total(others))}: {len(others)} more")
        return "\n".join([*lines, self._fix])

    @property
    def _fix(self) -> str:
        if self.space is MemorySpace.SMEM:
            return (
                "No setting raises SMEM, and the runtime takes a little of it. Use smaller blocks "
                "or tables, flatten them to spare the padding, or copy parts from HBM as needed."
            )
        if self.vmem_limit is None or self.size > self.capacity:
            return f"That is more than the chip has, so no limit helps. {self._how_to_shrink}."
        flag = f", or --{_LIMIT_OPTION}={math.ceil(self.size / 1024)} in LIBTPU_INIT_ARGS"
        is_own = self.kernel.vmem_limit is not None
        return (
            f"The limit is {self.vmem_limit.origin}. {self._how_to_shrink}, or raise it to at "
            f"least pltpu.CompilerParams(vmem_limit_bytes={self.size}){'' if is_own else flag}. "
            f"Leave room for spills. The chip has {_shown(self.capacity)}."
        )

    @property
    def _how_to_shrink(self) -> str:
        largest = max(self.allocations, key=size_of)
        if largest.shape == largest.full_shape:
            return "Use smaller blocks than whole arrays, with a grid and BlockSpecs"
        if largest.full_shape is None:
            return "Use smaller blocks or buffers"
        return "Use smaller blocks"


def needs_of(kernel: Kernel, tpu: TpuTarget, limit: VmemLimit) -> Iterator[KernelNeed]:
    if kernel.vmem_limit is not None:
        limit = VmemLimit(kernel.vmem_limit, "the kernel's own")
    vmem, smem = MemorySpace.VMEM, MemorySpace.SMEM
    peak = at_the_peak(kernel.allocations, vmem)
    scoped = [each for each in peak if each.is_scoped]
    yield KernelNeed(kernel, vmem, scoped, tpu.vmem, limit)
    if held := [each for each in peak if not each.is_scoped]:
        # Unscoped buffers may alias each other, so only the largest is certain.
        yield KernelNeed(kernel, vmem, [*scoped, max(held, key=size_of)], tpu.vmem)
    yield KernelNeed(kernel, smem, at_the_peak(kernel.allocations, smem), tpu.smem)


def figures_of(needs: Sequence[KernelNeed]) -> tuple[KernelFigures, ...]:
    """List the distinct kernels, the largest first."""
    figures = {KernelFigures(n.kernel.name, n.size, n.limit) for n in needs if n.vmem_limit}
    return tuple(sorted(figures, key=lambda kernel: (-kernel.vmem, kernel)))


def _shown(size: int) -> str:
    if size < 1024:
        return f"{size}B"
    return f"{size / 1024:.1f}K" if size < 2**20 else f"{size / 2**20:.2f}M"


def _described(allocation: Allocation) -> str:
    def typed(shape: Sequence[int]) -> str:
        return f"{allocation.element}[{','.join(map(str, shape))}]"

    if allocation.full_shape is None:
        return f"{allocation.role}, {typed(allocation.shape)}"
    buffering = "is single buffered" if allocation.copies == 1 else "has 2 buffering levels"
    return (
        f"{allocation.role}. The window shape is {typed(allocation.shape)}, while the full shape "
        f"is {typed(allocation.full_shape)}. This allocation {buffering}."
    )
