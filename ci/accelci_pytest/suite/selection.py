"""This module keeps this phase's and this shard's tests. The user's -m and -k apply as well."""

import fnmatch
import json
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import pytest

from accelci_pytest.protocol import (
    SHARD_TIMINGS_FILE,
    Collected,
    PhaseName,
    PhaseTwoForecast,
    PluginPlan,
    ShardsSplit,
)
from accelci_pytest.suite import cov, shards
from accelci_pytest.suite.estimates import Estimates


def group_of(item: pytest.Item) -> str | None:
    marks = item.iter_markers("xdist_group")
    names = {
        str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks
    }
    return "_".join(sorted(names)) or None


class Selection:
    def __init__(self, plan: PluginPlan) -> None:
        self._plan = plan
        self._files: set[str] = set()
        self._collected_whole = True

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._files.add(str(collector.path))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if any(fnmatch.fnmatchcase(item.nodeid, glob) for glob in self._plan.multi_device_tests):
            item.add_marker(self._plan.marker)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collected_whole &= report.passed

    def _may_hide_marked(self, root: Path) -> bool:
        """With more devices, a module may define or mark more tests. Then it names the marker."""
        loaded = (
            vars(module).get("__file__")
            for module in list(sys.modules.values())
            if type(module) is ModuleType
        )
        own = {f for f in loaded if f and f.startswith(str(root)) and "site-packages" not in f}
        marker = self._plan.marker.encode()
        try:
            return not self._collected_whole or any(
                marker in Path(f).read_bytes() for f in self._files | own
            )
        except OSError:
            return True

    @pytest.hookimpl(trylast=True)  # This must come after conftests have added their markers.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        plan, is_multi = self._plan, self._plan.phase is PhaseName.MULTI
        kept = [item for item in items if bool(item.get_closest_marker(plan.marker)) == is_multi]
        if not is_multi:
            is_needed = len(kept) < len(items) or plan.multi_device_tests or cov.is_on(config)
            plan.emit(PhaseTwoForecast(bool(is_needed) or self._may_hide_marked(config.rootpath)))
        if plan.shard:
            kept = self._of_shard(kept, *plan.shard)
        if plan.only is not None:
            kept = _in_order(kept, plan.only)
        if groups := {item.nodeid: group for item in kept if (group := group_of(item))}:
            scratch = Path(plan.folder, f"groups-{os.getpid()}")
            scratch.write_text(json.dumps(groups), encoding="utf-8")
            scratch.replace(scratch.with_name("groups.json"))
        identities = set(map(id, kept))
        if others := [item for item in items if id(item) not in identities]:
            config.hook.pytest_deselected(items=others)
        items[:] = kept

    def _of_shard(self, items: list[pytest.Item], number: int, count: int) -> list[pytest.Item]:
        units = [f"@{group}" if (group := group_of(item)) else item.nodeid for item in items]
        # We never use this runner's own timings, which another runner's would contradict.
        estimates = Estimates(self._plan.timings(SHARD_TIMINGS_FILE))
        seconds: dict[str, float] = defaultdict(float)
        for item, unit in sorted(zip(items, units, strict=True), key=lambda pair: pair[0].nodeid):
            seconds[unit] += estimates.of_test(item.nodeid)
        shard_of = shards.split(seconds, count)
        self._plan.emit(ShardsSplit(shards.fingerprint(shard_of), len(items)))
        return [
            item for item, unit in zip(items, units, strict=True) if shard_of[unit] == number - 1
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._plan.emit(Collected(len({item.nodeid for item in session.items})))


def _in_order(items: list[pytest.Item], wanted: Sequence[str]) -> list[pytest.Item]:
    """Keep the wanted tests, in their order. `wanted` may also name a module or a class."""
    position = {name: index for index, name in enumerate(wanted)}
    found = []
    for item in items:
        names = (node.nodeid for node in reversed(item.listchain()))
        if (index := next((position[n] for n in names if n in position), None)) is not None:
            found.append((index, item))
    return [item for _, item in sorted(found, key=lambda pair: pair[0])]
