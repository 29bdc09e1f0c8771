"""The parts of a lowered program that the lowering level judges, as plain values."""

import enum
from collections.abc import Sequence
from typing import NamedTuple


class MemorySpace(enum.Enum):
    VMEM = "vmem"
    SMEM = "smem"


class Allocation(NamedTuple):
    """One of a kernel's buffers, or the several that a block is pipelined through."""

    role: str  # In libtpu's words, such as "input window allocation for operator input 0".
    space: MemorySpace
    element: str  # MLIR's name for the type, such as "bf16" or "i8".
    shape: tuple[int, ...]
    copies: int = 1
    full_shape: tuple[int, ...] | None = None  # The shape of the array that it is a block of.
    is_scoped: bool = True  # Otherwise XLA holds it, outside the kernel's limit.


# Each allocation lasts to the end of its scope, and an inner scope ends before the next item.
Scope = Sequence["Allocation | Scope"]


class Kernel(NamedTuple):
    """A Pallas kernel for the TensorCore."""

    name: str
    allocations: Scope
    vmem_limit: int | None  # Its own `vmem_limit_bytes`.
    location: str  # As MLIR prints it.


class Instruction(NamedTuple):
    """An operation of the program or of one of its kernels."""

    name: str  # Such as "stablehlo.fft" or "tpu.matmul".
    elements: tuple[str, ...]  # The element type of each tensor or vector: operands, then results.
    location: str
    target: str = ""  # What a custom call calls.
    integers: tuple[str, ...] = ()  # The type of each operand that is a scalar integer.


class ProgramContents(NamedTuple):
    kernels: Sequence[Kernel]
    instructions: Sequence[Instruction]
    unreadable: Sequence[str]  # The reason for each kernel that could not be read.
