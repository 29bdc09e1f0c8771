"""The part of run.json that holds the cost figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci_pytest.protocol import Figures, Function


class TinyOperations(NamedTuple):
    """The sums over the tiny eager operations of one test, shared fixture or module."""

    operations: int = 0
    flops: int = 0
    bytes_moved: int = 0
    collective_bytes: int = 0

    def plus(self, programs: Sequence[Figures]) -> "TinyOperations":
        return TinyOperations(
            self.operations + len(programs),
            self.flops + sum(each.flops for each in programs),
            self.bytes_moved + sum(each.bytes_moved for each in programs),
            self.collective_bytes + sum(size for p in programs for *_, size in p.collectives),
        )


@dataclass
class CostResult:
    """A run's cost figures. Functions, figures and programs are stored once and used by index."""

    functions: list[Function] = field(default_factory=list)
    figures: list[Figures] = field(default_factory=list)
    # Each program as its indices in `functions` and `figures`.
    programs: list[tuple[int, int]] = field(default_factory=list)
    # The programs of each test, shared fixture and module.
    uses: dict[str, list[int]] = field(default_factory=dict)
    # By the same keys, each program that was compiled several times, and how often.
    repeats: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    tiny: dict[str, TinyOperations] = field(default_factory=dict)  # Not in the other tables.
