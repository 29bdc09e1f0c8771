"""Find what has changed between two profiles.

Lines are never compared, and names only break ties. So moving or renaming code changes nothing.
An eager operation counts only above the floors, since tests often give one random sizes.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from accelci.config.cost import Cost
from accelci.cost import metrics
from accelci.cost.metrics import Metric
from accelci.cost.profiles import Profile, Usage, UsedProgram
from accelci.records.model import TinyOperations
from accelci_pytest.protocol import Figures, Function

T = TypeVar("T")
TINY = Function("tiny eager operations", file="", line=0, operation="any")  # Their sum in a test.


class Change(NamedTuple):
    function: Function
    metric: Metric
    base: int
    head: int
    excused: int  # The part of a rise that is no cost.
    users: list[str]

    @property
    def percent(self) -> float | None:
        return 100 * (self.head - self.base) / self.base if self.base else None

    def in_floors(self, limits: Cost) -> float:
        """Measure the change in a way that is the same for every metric."""
        return (self.head - self.base) / self.metric.floor(limits)

    def is_alarm(self, limits: Cost) -> bool:
        rise = self.head - self.base - self.excused
        if limits.max_increase is None or rise < self.metric.floor(limits):
            return False
        return 100 * rise > limits.max_increase * self.base


_Difference = tuple[Metric, int, int, int]  # The fields of a `Change` that are about figures.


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
    lost: Sequence[Function]  # The head lacks figures of theirs that the base has.

    @property
    def toolchain_changes(self) -> dict[str, tuple[str, str]]:
        old, new = self.base.toolchain, self.head.toolchain
        return {name: (old[name], new[name]) for name in old if old[name] != new[name]}


class _Compiled(NamedTuple):
    """The programs of one function in one test."""

    user: str
    function: Function
    counts: Counter[Figures]


@dataclass
class _Findings:
    changes: dict[tuple[Function, _Difference], list[str]] = field(default_factory=dict)
    new: dict[tuple[Function, Figures], list[str]] = field(default_factory=dict)
    removed: dict[tuple[Function, Figures], list[str]] = field(default_factory=dict)
    unchanged: set[tuple[Function, Figures]] = field(default_factory=set)
    partly_compared: dict[tuple[Function, Figures], list[str]] = field(default_factory=dict)
    lost: set[Function] = field(default_factory=set)


def _match(
    old: Iterable[T], new: Iterable[T], *keys: Callable[[T], object]
) -> tuple[list[tuple[T, T]], list[T], list[T]]:
    """Pair the items that agree in the first key, then those left in the next. Return the rest."""
    pairs, old, new = [], list(old), list(new)
    for key in keys:
        waiting: dict[object, list[T]] = {}
        for item in reversed(old):
            waiting.setdefault(key(item), []).append(item)
        unmatched = []
        for item in new:
            if partners := waiting.get(key(item)):
                pairs.append((partners.pop(), item))
            else:
                unmatched.append(item)
        old, new = [item for items in waiting.values() for item in reversed(items)], unmatched
    return pairs, old, new


def _shapes(compiled: _Compiled) -> frozenset[str]:
    return frozenset(figures.shapes for figures in compiled.counts)


# These say which functions are the same, from the surest to the least sure.
_SAME_FUNCTION: tuple[Callable[[_Compiled], object], ...] = (
    lambda c: (c.function.name, frozenset(c.counts.items())),
    lambda c: frozenset(c.counts.items()),  # It was only renamed.
    lambda c: (c.function.name, c.function.file, _shapes(c)),
    lambda c: (c.function.name, _shapes(c)),
    lambda c: (c.function.name, c.function.file),
    lambda c: c.function.name,
    lambda c: (c.function.operation, _shapes(c)),  # It was renamed and changed.
)


def _compiled(usages: dict[str, Usage], users: Iterable[str]) -> list[_Compiled]:
    return [_Compiled(user, *pair) for user in users for pair in sorted(usages[user].items())]


def compare(base: Profile, head: Profile, limits: Cost) -> Comparison:
    found = _Findings()
    groups = [([user], [user]) for user in head.usage if user in base.usage]
    # A test that only one side has may have been renamed, so all of those are matched together.
    groups.append((sorted(base.usage.keys() - head.usage), sorted(head.usage.keys() - base.usage)))
    for old_users, new_users in groups:
        sides = _compiled(base.usage, old_users), _compiled(head.usage, new_users)
        pairs, gone, added = _match(*sides, *_SAME_FUNCTION)
        for old, new in pairs:
            _compare_function(old, new, found)
        for table, functions in ((found.removed, gone), (found.new, added)):
            for each in functions:
                _add(table, each, each.counts)
    _compare_tiny(base, head, found)
    changes = [Change(f, *difference, users) for (f, difference), users in found.changes.items()]
    changes = [c for c in changes if not c.function.operation or abs(c.in_floors(limits)) >= 1]
    changes.sort(key=lambda change: (-abs(change.in_floors(limits)), change.function))
    return Comparison(
        base,
        head,
        changes,
        new=_notable(_not_in(base, found.new), limits),
        removed=_notable(_not_in(head, found.removed), limits),
        unchanged=len(found.unchanged),
        partly_compared=[UsedProgram(*key, users) for key, users in found.partly_compared.items()],
        lost=sorted(found.lost),
    )


def _add(
    table: dict[tuple[Function, Figures], list[str]], of: _Compiled, every: Iterable[Figures]
) -> None:
    for figures in every:
        table.setdefault((of.function, figures), []).append(of.user)


def _compare_function(old: _Compiled, new: _Compiled, found: _Findings) -> None:
    # The largest programs are paired first, since they matter most.
    sides = sorted(old.counts, reverse=True), sorted(new.counts, reverse=True)
    pairs, gone, added = _match(*sides, lambda f: f, lambda f: f.shapes, lambda _: None)
    differences: list[_Difference] = []
    for before, after in pairs:
        unknown = {*before.unknown, *after.unknown}
        of_pair = _differences(metrics.values(before), metrics.values(after))
        differences += (of_pair := [each for each in of_pair if each[0].field not in unknown])
        if unknown:
            _add(found.partly_compared, new, [after])
        elif not of_pair:
            found.unchanged.add((new.function, after))
        if unknown.difference(before.unknown):
            found.lost.add(new.function)
    if old.counts.total() != new.counts.total():
        differences.append((metrics.COMPILATIONS, old.counts.total(), new.counts.total(), 0))
    for difference in dict.fromkeys(differences):
        found.changes.setdefault((new.function, difference), []).append(new.user)
    _add(found.removed, old, gone)
    _add(found.new, new, added)


def _compare_tiny(base: Profile, head: Profile, found: _Findings) -> None:
    """A test without any program leaves no trace, so only tests that both sides know count."""
    for user in sorted({*base.usage, *base.tiny} & {*head.usage, *head.tiny}):
        sums = (side.tiny.get(user, TinyOperations()) for side in (base, head))
        for difference in _differences(*map(metrics.values_of_tiny, sums)):
            found.changes.setdefault((TINY, difference), []).append(user)


def _differences(before: Mapping[Metric, int], after: Mapping[Metric, int]) -> list[_Difference]:
    old, new = Counter(before), Counter(after)
    # A new donation saves its size, though results that served as scratch space no longer can.
    saved = max(new[metrics.DONATED] - old[metrics.DONATED], 0)
    excused = Counter({metrics.DONATED: saved, metrics.TEMPORARIES: saved})
    return [(m, old[m], new[m], excused[m]) for m in {**old, **new} if old[m] != new[m]]


def _notable(programs: Iterable[UsedProgram], limits: Cost) -> list[UsedProgram]:
    def is_large(figures: Figures) -> bool:
        return any(
            value >= metric.floor(limits) for metric, value in metrics.values(figures).items()
        )

    return [each for each in programs if not each.function.operation or is_large(each.figures)]


def _not_in(other: Profile, table: dict[tuple[Function, Figures], list[str]]) -> list[UsedProgram]:
    """A program that has only moved from one test to another is neither new nor removed."""
    known = {program.figures for program in other.programs()} if table else set()
    programs = [UsedProgram(*key, users) for key, users in table.items() if key[1] not in known]
    return sorted(programs, key=lambda program: program.figures, reverse=True)
