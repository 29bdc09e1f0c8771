"""Select the tests of the current phase and shard. The user's -m and -k apply as well."""

import fnmatch
import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import pytest

from accelci_pytest.protocol import (
    SHARD_TIMINGS_FILE,
    TIMINGS_FILE,
    FilesSetAside,
    LeftUnchanged,
    PhaseName,
    PhaseTwoForecast,
    PhaseTwoLeftOut,
    PluginPlan,
    ShardsSplit,
)
from accelci_pytest.suite import cov, shards
from accelci_pytest.suite.device_questions import DeviceQuestions
from accelci_pytest.suite.estimates import Estimates

GROUPS_FILE = "groups.json"  # Each test's xdist_group, for the scheduler in xdist's controller.


def group_of(item: pytest.Item) -> str | None:
    marks = item.iter_markers("xdist_group")
    names = {
        str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks
    }
    return "_".join(sorted(names)) or None


class Selection:
    def __init__(
        self, plan: PluginPlan, questions: DeviceQuestions | None, set_aside: Mapping[str, str]
    ) -> None:
        """`questions` is given only if phase two is still to come, and has more devices.

        Collection fills `set_aside` with the path and id of each file that needs a fresh process.
        """
        self._plan = plan
        self._set_aside = set_aside
        self._questions = questions
        self._collected_whole = True
        self._every_item: list[pytest.Item] = []
        self._of_other_shards: list[str] = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._every_item.append(item)
        if any(fnmatch.fnmatchcase(item.nodeid, glob) for glob in self._plan.multi_device_tests):
            item.add_marker(self._plan.marker)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collected_whole &= report.passed

    def _forecast(self, config: pytest.Config, items: list[pytest.Item], marked: list[str]) -> None:
        """Report whether phase two is needed: not if it would collect the same and select none."""
        may_differ = bool(self._questions and self._questions.has_asked)
        file = self._plan.fresh_file
        judges_coverage = cov.is_on(config) and not file
        is_needed = bool(marked) or may_differ or not self._collected_whole or judges_coverage
        if not file and os.environ.get("PYTEST_XDIST_WORKER", "gw0") != "gw0":
            self._plan.emit(PhaseTwoForecast(is_needed, file))
            return
        seen = None
        # Under --lf, once the failed tests pass in this phase, the next one collects many others.
        if may_differ or not config.getoption("lf", False):
            seen = list({item.nodeid for item in self._every_item + items})
        self._plan.emit(PhaseTwoForecast(is_needed, file, marked, seen))

    @pytest.hookimpl(trylast=True)  # After conftests have added their markers.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        plan, handover = self._plan, self._plan.handover()
        is_multi, seen = plan.phase is PhaseName.MULTI, set(handover.seen or ())
        marked = set(handover.marked)

        def needs_all_devices(item: pytest.Item) -> bool:
            is_new = handover.seen is not None and item.nodeid not in seen
            return is_new or item.nodeid in marked or bool(item.get_closest_marker(plan.marker))

        kept, left = list[pytest.Item](), list[pytest.Item]()
        for item in items:
            if needs_all_devices(item) == is_multi:
                kept.append(item)
            else:
                left.append(item)
        if not is_multi:
            # With `only`, phase two has its own list, and need not account for the other tests.
            for_phase_two = [item.nodeid for item in left] if plan.only is None else []
            self._forecast(config, items, for_phase_two)
        files = [] if is_multi else list(self._set_aside)  # Phase one says which phase two needs.
        if plan.shard:
            kept, files = self._of_shard(kept, files, *plan.shard)
        # The split comes first, so that the shards agree even if only some leave tests out.
        unchanged = _without_split_groups(plan.unchanged_tests(), items)
        if left_out := [item.nodeid for item in kept if item.nodeid in unchanged]:
            kept = [item for item in kept if item.nodeid not in unchanged]
            if plan.only is None:
                plan.emit(LeftUnchanged(left_out))
        # Deferred and named tests belong to this phase and shard, whatever their markers say.
        if named := {*handover.deferred, *(plan.only or ())}:
            chosen = set(map(id, kept))
            kept = [item for item in items if id(item) in chosen or item.nodeid in named]
        if plan.only is not None:
            kept = _in_order(kept, plan.only)
            modules = {name.partition("::")[0] for name in plan.only}
            files = [file for file, module in self._set_aside.items() if module in modules]
        if files:
            self._hand_over(files, config)
        if groups := {item.nodeid: group for item in kept if (group := group_of(item))}:
            scratch = Path(plan.folder, f"groups-{os.getpid()}")
            scratch.write_text(json.dumps(groups), encoding="utf-8")
            scratch.replace(scratch.with_name(GROUPS_FILE))
        identities = set(map(id, kept))
        if others := [item for item in items if id(item) not in identities]:
            config.hook.pytest_deselected(items=others)
        items[:] = kept

    def _hand_over(self, files: list[str], config: pytest.Config) -> None:
        """Report the files for fresh processes, longest first so that the lanes end together."""
        estimates = Estimates(self._plan.timings(TIMINGS_FILE))
        files = sorted(files, key=lambda file: -estimates.of_module(self._set_aside[file]))
        self._plan.emit(FilesSetAside(files, config.getoption("maxfail") or 0, cov.is_on(config)))

    def _of_shard(
        self, items: list[pytest.Item], files: list[str], number: int, count: int
    ) -> tuple[list[pytest.Item], list[str]]:
        """Return this shard's tests and files. A file that needs a fresh process is not split."""
        units = [f"@{group}" if (group := group_of(item)) else item.nodeid for item in items]
        # Not this runner's own timings: another runner's would differ, and so would its split.
        estimates = Estimates(self._plan.timings(SHARD_TIMINGS_FILE))
        seconds: dict[str, float] = defaultdict(float)
        for item, unit in sorted(zip(items, units, strict=True), key=lambda pair: pair[0].nodeid):
            seconds[unit] += estimates.of_test(item.nodeid)
        seconds |= {file: estimates.of_module(self._set_aside[file]) for file in files}
        shard_of = shards.split(seconds, count)
        own = [item for item, u in zip(items, units, strict=True) if shard_of[u] == number - 1]
        self._of_other_shards = list({item.nodeid for item in items} - {i.nodeid for i in own})
        own_files = [file for file in files if shard_of[file] == number - 1]
        # Another shard's file is never imported here, so it counts as one test.
        total = len(items) + len(files) - len(own_files)
        self._plan.emit(ShardsSplit(shards.fingerprint(shard_of), total))
        return own, own_files

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._plan.phase is PhaseName.MULTI and (marked := self._plan.handover().marked):
            others = {item.nodeid for item in self._every_item} - {i.nodeid for i in session.items}
            deselected = others.intersection(marked).difference(self._of_other_shards)
            self._plan.emit(PhaseTwoLeftOut(self._of_other_shards, list(deselected)))


def _without_split_groups(unchanged: set[str], items: list[pytest.Item]) -> set[str]:
    """Drop the tests whose `xdist_group` has a changed test, since they may need each other."""
    if not unchanged:
        return unchanged
    due = {group_of(item) for item in items if item.nodeid not in unchanged} - {None}
    return unchanged - {item.nodeid for item in items if group_of(item) in due}


def _in_order(items: list[pytest.Item], wanted: Sequence[str]) -> list[pytest.Item]:
    """Keep the wanted tests, in their order. `wanted` may also name a module or a class."""
    position = {name: index for index, name in enumerate(wanted)}
    found = []
    for item in items:
        names = (node.nodeid for node in reversed(item.listchain()))
        if (index := next((position[n] for n in names if n in position), None)) is not None:
            found.append((index, item))
    return [item for _, item in sorted(found, key=lambda pair: pair[0])]
