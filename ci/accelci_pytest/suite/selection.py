"""This module keeps this phase's and this shard's tests. The user's -m and -k apply as well."""

import fnmatch
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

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
from accelci_pytest.suite.device_questions import DeviceQuestions
from accelci_pytest.suite.estimates import Estimates


def group_of(item: pytest.Item) -> str | None:
    marks = item.iter_markers("xdist_group")
    names = {
        str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks
    }
    return "_".join(sorted(names)) or None


class Selection:
    def __init__(self, plan: PluginPlan, questions: DeviceQuestions | None) -> None:
        """There are questions only if phase two is still to come, and has more devices."""
        self._plan = plan
        self._questions = questions
        self._collected_whole = True

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if any(fnmatch.fnmatchcase(item.nodeid, glob) for glob in self._plan.multi_device_tests):
            item.add_marker(self._plan.marker)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collected_whole &= report.passed

    def _forecast(self, config: pytest.Config, items: list[pytest.Item], has_marked: bool) -> None:
        """Phase two is left out only if it would collect these very tests, and keep none."""
        may_differ = bool(self._questions and self._questions.were_asked_while_collecting)
        is_needed = has_marked or may_differ or not self._collected_whole or cov.is_on(config)
        lists_tests = may_differ and os.environ.get("PYTEST_XDIST_WORKER", "gw0") == "gw0"
        seen = [item.nodeid for item in items] if lists_tests else None
        self._plan.emit(PhaseTwoForecast(is_needed, seen))

    @pytest.hookimpl(trylast=True)  # This must come after conftests have added their markers.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        plan, handover = self._plan, self._plan.handover()
        is_multi, seen = plan.phase is PhaseName.MULTI, handover.seen and set(handover.seen)

        def needs_all_devices(item: pytest.Item) -> bool:
            is_new = handover.seen is not None and item.nodeid not in (seen or ())
            return is_new or item.get_closest_marker(plan.marker) is not None

        kept = [item for item in items if needs_all_devices(item) == is_multi]
        if not is_multi:
            self._forecast(config, items, has_marked=len(kept) < len(items))
        if plan.shard:
            kept = self._of_shard(kept, *plan.shard)
        # These belong to this phase and to this shard, whatever their markers say.
        if named := {*handover.deferred, *(plan.only or ())}:
            chosen = set(map(id, kept))
            kept = [item for item in items if id(item) in chosen or item.nodeid in named]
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
