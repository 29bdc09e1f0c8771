"""Find which functions of two runs are the same.

Lines are never compared, and names only break ties. So moving or renaming code changes nothing.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from accelci.cost.profiles import Profile
from accelci_pytest.protocol import Figures, Function

T = TypeVar("T")


class FunctionInTest(NamedTuple):
    user: str
    function: Function
    counts: Counter[Figures]  # How often the test had each of its programs compiled.


class Matched(NamedTuple):
    pairs: list[tuple[FunctionInTest, FunctionInTest]]
    removed: list[FunctionInTest]
    new: list[FunctionInTest]


def match(
    old: Iterable[T], new: Iterable[T], *keys: Callable[[T], object]
) -> tuple[list[tuple[T, T]], list[T], list[T]]:
    """Pair items by each key in turn. Return the pairs, the unpaired old and the unpaired new."""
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


def _shapes(compiled: FunctionInTest) -> frozenset[str]:
    return frozenset(figures.shapes for figures in compiled.counts)


# The keys that match functions, from the most reliable to the least.
_SAME_FUNCTION: tuple[Callable[[FunctionInTest], object], ...] = (
    lambda c: (c.function.name, frozenset(c.counts.items())),
    lambda c: frozenset(c.counts.items()),  # Renamed only.
    lambda c: (c.function.name, c.function.file, _shapes(c)),
    lambda c: (c.function.name, _shapes(c)),
    lambda c: (c.function.name, c.function.file),
    lambda c: c.function.name,
    lambda c: (c.function.operation, _shapes(c)),  # Renamed and changed.
)


def functions(base: Profile, head: Profile) -> Matched:
    groups = [
        _merge_same_named(_used_by(base, [user]), _used_by(head, [user]))
        for user in sorted(base.users & head.users)
    ]
    # A test that only one side has may have been renamed, so all of those are matched together.
    groups.append(
        (_used_by(base, base.users - head.users), _used_by(head, head.users - base.users))
    )
    result = Matched([], [], [])
    for old, new in groups:
        pairs, removed, added = match(old, new, *_SAME_FUNCTION)
        result.pairs.extend(pairs)
        result.removed.extend(removed)
        result.new.extend(added)
    return result


def _used_by(profile: Profile, users: Iterable[str]) -> list[FunctionInTest]:
    return [
        FunctionInTest(user, *pair)
        for user in sorted(users)
        for pair in sorted(profile.usage.get(user, {}).items())
    ]


def _merge_same_named(
    old: list[FunctionInTest], new: list[FunctionInTest]
) -> tuple[list[FunctionInTest], list[FunctionInTest]]:
    """Merge the functions of one name, if together they have the same programs on both sides.

    Two lambdas on one line count as one function, so reformatting can split or join them.
    """
    before, after = _joined_by_name(old), _joined_by_name(new)
    same = {n: None for n in before if n in after and before[n].counts == after[n].counts}
    old, new = ([each for each in side if each.function.name not in same] for side in (old, new))
    return [before[name] for name in same] + old, [after[name] for name in same] + new


def _joined_by_name(every: list[FunctionInTest]) -> dict[str, FunctionInTest]:
    joined: dict[str, FunctionInTest] = {}
    for each in every:
        first = joined.get(name := each.function.name)
        joined[name] = first._replace(counts=first.counts + each.counts) if first else each
    return joined
