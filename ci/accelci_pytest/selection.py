"""Keeping this phase's and this shard's tests. The user's own -m and -k apply as well."""

from collections import Counter

import pytest

from accelci_pytest import shards
from accelci_pytest.plan import Plan


def group_of(item: pytest.Item) -> str | None:
    marks = item.iter_markers("xdist_group")
    names = {
        str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks
    }
    return "_".join(sorted(names)) or None


class Selection:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @pytest.hookimpl(trylast=True)  # After conftests have added their markers.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        plan, is_multi = self._plan, self._plan.phase == "multi"
        kept = [item for item in items if bool(item.get_closest_marker(plan.marker)) == is_multi]
        if plan.shard:
            kept = self._of_shard(kept, *plan.shard)
        if plan.only is not None:
            kept = _in_order(kept, plan.only)
        identities = set(map(id, kept))
        if others := [item for item in items if id(item) not in identities]:
            config.hook.pytest_deselected(items=others)
        items[:] = kept

    def _of_shard(self, items: list[pytest.Item], number: int, count: int) -> list[pytest.Item]:
        units = [f"@{group}" if (group := group_of(item)) else item.nodeid for item in items]
        shard_of = shards.split(Counter(units), count)
        self._plan.emit("split", fingerprint=shards.fingerprint(shard_of), total=len(items))
        return [
            item for item, unit in zip(items, units, strict=True) if shard_of[unit] == number - 1
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._plan.emit("collected", count=len({item.nodeid for item in session.items}))


def _in_order(items: list[pytest.Item], wanted: list[str]) -> list[pytest.Item]:
    """`wanted` may also name a module or a class."""
    position = {name: index for index, name in enumerate(wanted)}
    found = []
    for item in items:
        names = (node.nodeid for node in reversed(item.listchain()))
        if (index := next((position[n] for n in names if n in position), None)) is not None:
            found.append((index, item))
    return [item for _, item in sorted(found, key=lambda pair: pair[0])]
