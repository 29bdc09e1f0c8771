"""Decide from durations which worker runs which test, independently of pytest and xdist."""

import itertools
import statistics
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

# A test under this share of a worker's load stays with its module if it can.
_SHORT_SHARE = 0.01


@dataclass(slots=True)
class Unit:
    """What one worker must run in a row: one test, or an xdist_group."""

    tests: list[int]
    seconds: float
    block: int  # A block is the tests that were collected next to each other from one module.


@dataclass
class Lane:
    units: deque[Unit] = field(default_factory=deque)
    seconds: float = 0


def units_of(
    modules: Sequence[str], seconds: Sequence[float], groups: Mapping[int, str]
) -> tuple[list[Unit], list[str]]:
    """Return the units in order of collection, and each block's module."""
    units: list[Unit] = []
    blocks: list[str] = []
    by_group: dict[str, Unit] = {}
    for index, module in enumerate(modules):
        if not blocks or blocks[-1] != module:
            blocks.append(module)
        if index in groups and groups[index] in by_group:
            by_group[groups[index]].tests.append(index)
            by_group[groups[index]].seconds += seconds[index]
        else:
            units.append(Unit([index], seconds[index], len(blocks) - 1))
            if index in groups:
                by_group[groups[index]] = units[-1]
    return units, blocks


def deal(
    units: Sequence[Unit], workers: int, overheads: Sequence[float], keep_order: bool
) -> list[Lane]:
    """Deal equal loads, with each module on as few workers as that allows, and once on each.

    `overheads` is what each block's fixtures cost a worker that enters it.
    """
    target = (sum(unit.seconds for unit in units) + sum(overheads)) / workers
    median = statistics.median(unit.seconds for unit in units) if units else 0
    loads = [0.0] * workers
    dealt: list[dict[int, list[Unit]]] = [{} for _ in range(workers)]

    def load_with(worker: int, unit: Unit) -> float:
        overhead = 0 if unit.block in dealt[worker] else overheads[unit.block]
        return loads[worker] + unit.seconds + overhead

    def give(worker: int, unit: Unit) -> None:
        loads[worker] = load_with(worker, unit)
        dealt[worker].setdefault(unit.block, []).append(unit)

    def is_long(unit: Unit) -> bool:
        return unit.seconds > max(target * _SHORT_SHARE, median, overheads[unit.block])

    for unit in sorted(filter(is_long, units), key=lambda unit: -unit.seconds):
        give(min(range(workers), key=lambda worker: load_with(worker, unit)), unit)
    for _, block in itertools.groupby(itertools.filterfalse(is_long, units), lambda u: u.block):
        worker = None
        for unit in block:
            limit = target + overheads[unit.block] / 2  # Splitting a module has its price too.
            if worker is None or load_with(worker, unit) > limit:
                with_room = [w for w in range(workers) if load_with(w, unit) <= limit]
                visitors = [w for w in with_room if unit.block in dealt[w]]
                worker = min(visitors or range(workers), key=lambda w: load_with(w, unit))
            give(worker, unit)
    return [_lane(blocks.values(), keep_order) for blocks in dealt]


def _lane(blocks: Iterable[list[Unit]], keep_order: bool) -> Lane:
    """Queue the blocks with the longest tests first, so that idle workers steal short ones."""
    ordered = [sorted(block, key=lambda unit: unit.tests[0]) for block in blocks]
    ordered.sort(key=lambda block: block[0].block)
    if not keep_order:
        ordered.sort(key=lambda block: -max(unit.seconds for unit in block))
    units = deque(itertools.chain.from_iterable(ordered))
    return Lane(units, sum(unit.seconds for unit in units))


class Queues:
    """The tests that no worker has been sent yet, in one queue for each lane."""

    def __init__(self, lanes: list[Lane], overheads: Sequence[float]) -> None:
        self.lanes = lanes
        self._overheads = overheads

    def __bool__(self) -> bool:
        return any(lane.units for lane in self.lanes)

    def take(self, own: int, busy: Sequence[float]) -> Unit | None:
        """Take a lane's next unit.

        `busy` has the seconds of tests that each lane's worker was sent, or infinity without one.
        """
        lane = self.lanes[own]
        if not lane.units:
            self._take_over(own, busy)
        if not lane.units:
            return None
        lane.seconds -= lane.units[0].seconds
        return lane.units.popleft()

    def _take_over(self, own: int, busy: Sequence[float]) -> None:
        """Steal units from the end of the longest queue, while each would start sooner here."""
        others = [index for index, lane in enumerate(self.lanes) if lane.units]
        if not others:
            return
        other = max(others, key=lambda index: busy[index] + self.lanes[index].seconds)
        thief, victim = self.lanes[own], self.lanes[other]
        ready, block = busy[own], None
        while victim.units:
            unit = victim.units[-1]
            if unit.block != block:
                ready += self._overheads[unit.block]
            if ready > busy[other] + victim.seconds - unit.seconds:
                return
            thief.units.appendleft(victim.units.pop())
            thief.seconds += unit.seconds
            victim.seconds -= unit.seconds
            ready, block = ready + unit.seconds, unit.block

    def give_back(self, own: int, unit: Unit) -> None:
        self.lanes[own].units.appendleft(unit)
        self.lanes[own].seconds += unit.seconds
