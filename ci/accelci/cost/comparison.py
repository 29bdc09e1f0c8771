"""Find what has changed between two cost profiles.

An eager operation counts only above the floors, since tests often give one random sizes.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.config.cost import Cost
from accelci.cost import matching, metrics
from accelci.cost.matching import FunctionInTest, Matched
from accelci.cost.metrics import Metric
from accelci.cost.profiles import Profile, UsedProgram
from accelci.records.cost import TinyOperations
from accelci_pytest.protocol import Figures, Function, KernelFigures

# Stands for the sum of a test's tiny eager operations.
TINY = Function("tiny eager operations", file="", line=0, operation="any")


class Change(NamedTuple):
    function: Function
    metric: Metric
    base: int
    head: int
    excused: int  # The part of a rise that does not count towards an alarm.
    users: list[str]

    @property
    def percent(self) -> float | None:
        return 100 * (self.head - self.base) / self.base if self.base else None

    def in_floors(self, limits: Cost) -> float:
        """Return the change as a multiple of its metric's floor, so that metrics compare."""
        return (self.head - self.base) / self.metric.floor(limits)

    def is_alarm(self, limits: Cost) -> bool:
        rise = self.head - self.base - self.excused
        if limits.max_increase is None or rise < self.metric.floor(limits):
            return False
        return 100 * rise > limits.max_increase * self.base


_Difference = tuple[Metric, int, int, int]  # A `Change`'s metric, base, head and excused.


@dataclass(frozen=True)
class Comparison:
    base: Profile
    head: Profile
    changes: Sequence[Change]  # The largest comes first.
    new: Sequence[UsedProgram]
    removed: Sequence[UsedProgram]
    unchanged: int
    # The head's side of each pair of programs in which one lacks some figures.
    partly_compared: Sequence[UsedProgram]
    lacking_in_base: Sequence[Function]
    lacking_in_head: Sequence[Function]

    @property
    def toolchain_changes(self) -> dict[str, tuple[str, str]]:
        old, new = self.base.toolchain, self.head.toolchain
        return {name: (old[name], new[name]) for name in old if old[name] != new[name]}


@dataclass
class _Findings:
    changes: dict[tuple[Function, _Difference], list[str]] = field(default_factory=dict)
    new: dict[tuple[Function, Figures], list[str]] = field(default_factory=dict)
    removed: dict[tuple[Function, Figures], list[str]] = field(default_factory=dict)
    unchanged: set[tuple[Function, Figures]] = field(default_factory=set)
    partly_compared: dict[tuple[Function, Figures], list[str]] = field(default_factory=dict)
    lacking_in_base: set[Function] = field(default_factory=set)
    lacking_in_head: set[Function] = field(default_factory=set)


def compare(base: Profile, head: Profile, limits: Cost) -> Comparison:
    found, matched = _Findings(), matching.functions(base, head)
    for old, new in matched.pairs:
        _compare_function(old, new, found)
    for table, functions in ((found.removed, matched.removed), (found.new, matched.new)):
        for each in functions:
            _add(table, each, each.counts)
    _compare_tiny(base, head, matched, found)
    changes = [Change(f, *difference, users) for (f, difference), users in found.changes.items()]
    changes = [change for change in changes if _is_worth_listing(change, limits)]
    changes.sort(key=lambda change: (-abs(change.in_floors(limits)), change.function))
    return Comparison(
        base,
        head,
        changes,
        new=_notable(_not_in(base, found.new), limits),
        removed=_notable(_not_in(head, found.removed), limits),
        unchanged=len(found.unchanged),
        partly_compared=[UsedProgram(*key, users) for key, users in found.partly_compared.items()],
        lacking_in_base=sorted(found.lacking_in_base),
        lacking_in_head=sorted(found.lacking_in_head),
    )


def _is_worth_listing(change: Change, limits: Cost) -> bool:
    is_eager = change.function.operation and change.metric.field != metrics.VMEM.field
    return not is_eager or abs(change.in_floors(limits)) >= 1


def _add(
    table: dict[tuple[Function, Figures], list[str]], of: FunctionInTest, every: Iterable[Figures]
) -> None:
    for figures in every:
        table.setdefault((of.function, figures), []).append(of.user)


def _compare_function(old: FunctionInTest, new: FunctionInTest, found: _Findings) -> None:
    # The largest programs are paired first, since they matter most.
    sides = sorted(old.counts, reverse=True), sorted(new.counts, reverse=True)
    pairs, gone, added = matching.match(*sides, lambda f: f, lambda f: f.shapes, lambda _: None)
    differences: list[_Difference] = []
    for before, after in pairs:
        every = _differences(metrics.values(before), metrics.values(after))
        every += _kernel_differences(before.kernels, after.kernels)
        sound = [each for each in every if _is_sound(each, before, after)]
        differences += sound
        if before.unknown or after.unknown or len(sound) < len(every):
            theirs = (f"in the base, {r}" for r in before.remarks if r not in after.remarks)
            _add(found.partly_compared, new, [after._replace(remarks=(*after.remarks, *theirs))])
            is_new_remark = not set(after.remarks) <= set(before.remarks)
            if after.unknown or is_new_remark:
                found.lacking_in_head.add(new.function)
            else:
                found.lacking_in_base.add(new.function)
        elif not every:
            found.unchanged.add((new.function, after))
    if old.counts.total() != new.counts.total():
        differences.append((metrics.COMPILATIONS, old.counts.total(), new.counts.total(), 0))
    for difference in dict.fromkeys(differences):
        found.changes.setdefault((new.function, difference), []).append(new.user)
    _add(found.removed, old, gone)
    _add(found.new, new, added)


def _kernel_differences(
    before: Sequence[KernelFigures], after: Sequence[KernelFigures]
) -> list[_Difference]:
    """Compare the VMEM of two programs' kernels."""
    if not (before and after):  # A record of an older accelci lists no kernels.
        return []
    # Kernels of different names are paired last, since a name may hold the block sizes.
    pairs, gone, added = matching.match(
        before, after, lambda k: k, lambda k: k.name, lambda _: None
    )
    sizes = [(new.name, old.vmem, new.vmem, 0) for old, new in pairs if old.vmem != new.vmem]
    sizes += [(old.name, old.vmem, 0, 0) for old in gone]
    sizes += [(new.name, 0, new.vmem, new.vmem) for new in added]  # A new kernel has not grown.
    return [
        (metrics.VMEM._replace(name=f"VMEM of {name}"), old, new, excused)
        for name, old, new, excused in sizes
    ]


def _is_sound(difference: _Difference, before: Figures, after: Figures) -> bool:
    """Tell whether a difference is real, and not due to a figure that is unknown or partial."""
    metric, old, new, _ = difference
    if metric.field in before.unknown or metric.field in after.unknown:
        return False
    # Remarks say what a figure leaves out. The side that leaves out more seems cheaper than it is.
    lower, higher = (after, before) if new < old else (before, after)
    is_counted = metric.field in ("flops", "bytes_moved", "collectives")
    return not is_counted or set(lower.remarks) <= set(higher.remarks)


def _compare_tiny(base: Profile, head: Profile, matched: Matched, found: _Findings) -> None:
    removed, new = _eager_operations(matched.removed), _eager_operations(matched.new)
    for user in sorted(base.users & head.users):
        before, after = (side.tiny.get(user, TinyOperations()) for side in (base, head))
        # An operation that has grown out of the sum, or shrunk into it, counts on both sides.
        if after.operations < before.operations:
            after = after.plus(new.get(user, []))
        elif after.operations > before.operations:
            before = before.plus(removed.get(user, []))
        for difference in _differences(*map(metrics.values_of_tiny, (before, after))):
            found.changes.setdefault((TINY, difference), []).append(user)


def _eager_operations(functions: Iterable[FunctionInTest]) -> dict[str, list[Figures]]:
    of_users: dict[str, list[Figures]] = {}
    for each in functions:
        if each.function.is_plain_operation:
            of_users.setdefault(each.user, []).extend(each.counts.elements())
    return of_users


def _differences(before: Mapping[Metric, int], after: Mapping[Metric, int]) -> list[_Difference]:
    old, new = Counter(before), Counter(after)
    # Donating saves memory, but temporaries may grow by as much, since they cannot use the results.
    saved = max(new[metrics.DONATED] - old[metrics.DONATED], 0)
    excused = Counter({metrics.DONATED: saved, metrics.TEMPORARIES: saved})
    return [(m, old[m], new[m], excused[m]) for m in {**old, **new} if old[m] != new[m]]


def _notable(programs: Iterable[UsedProgram], limits: Cost) -> list[UsedProgram]:
    def is_large(figures: Figures) -> bool:
        return bool(figures.kernels) or any(
            value >= metric.floor(limits) for metric, value in metrics.values(figures).items()
        )

    return [each for each in programs if not each.function.operation or is_large(each.figures)]


def _not_in(other: Profile, table: dict[tuple[Function, Figures], list[str]]) -> list[UsedProgram]:
    """List the table's programs that `other` lacks."""
    # A program that has only moved from one test to another is neither new nor removed.
    known = {program.figures for program in other.programs()} if table else set()
    programs = [UsedProgram(*key, users) for key, users in table.items() if key[1] not in known]
    return sorted(programs, key=lambda program: program.figures, reverse=True)
