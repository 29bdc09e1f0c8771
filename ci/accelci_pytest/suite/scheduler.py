"""An xdist scheduler that keeps the queues in the controller, and sends only the next few tests."""

import json
import math
from pathlib import Path
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from accelci_pytest.protocol import TIMINGS_FILE, PluginPlan
from accelci_pytest.suite import queues
from accelci_pytest.suite.estimates import Estimates
from accelci_pytest.suite.selection import GROUPS_FILE

# A worker starts a test only once it knows the next one.
_MIN_PENDING = 2
# Tests quicker than a round trip go in batches, but no other worker can steal from a batch.
_QUICK_SECONDS, _MAX_BATCH, _BATCHES_LEFT = 0.01, 128, 16


class ByDuration(LoadScheduling):  # type: ignore[misc]
    def __init__(self, config: pytest.Config, log: Any, plan: PluginPlan) -> None:
        super().__init__(config, log)
        self._plan = plan
        self._queues = queues.Queues([], [])
        self._seconds: list[float] = []
        self._recent: dict[Any, float] = {}
        self._last_removed_lane = 0

    @property
    def has_pending(self) -> bool:
        return bool(self._queues or super().has_pending)

    @property
    def tests_finished(self) -> bool:
        return not self._queues and bool(super().tests_finished)

    def add_node_collection(self, node: Any, *args: Any) -> None:
        super().add_node_collection(node, *args)
        if node not in self.node2collection:  # A replacement has collected other tests.
            node.shutdown()

    def schedule(self) -> None:
        if self.collection is None:  # type: ignore[has-type]
            if not self._check_nodes_have_same_collection():
                return
            tests = self.collection = next(iter(self.node2collection.values()))
            self._deal(tests)
        # Each worker gets one test first, or an early one would steal from one that has not begun.
        for wanted in (1, _MIN_PENDING):
            for node in self.nodes:
                self._top_up(node, wanted)

    def _deal(self, tests: list[str]) -> None:
        estimates = Estimates(self._plan.timings(TIMINGS_FILE))
        path = Path(self._plan.folder, GROUPS_FILE)
        groups = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        self._seconds = list(map(estimates.of_test, tests))
        units, blocks = queues.units_of(
            [test.partition("::")[0] for test in tests],
            self._seconds,
            {index: groups[test] for index, test in enumerate(tests) if test in groups},
        )
        overheads = list(map(estimates.of_entering, blocks))
        # pytest splits a module up to save on parametrized fixtures, and then its order matters.
        lanes = queues.deal(
            units, self.numnodes, overheads, keep_order=len(set(blocks)) < len(blocks)
        )
        self._queues = queues.Queues(lanes, overheads)

    def mark_test_pending(self, item: str) -> None:
        """Queue a crashed test for its worker's replacement, at a rerun plugin's request."""
        self._give_back(self._last_removed_lane, [self.collection.index(item)])

    def check_schedule(self, node: Any, duration: float = math.inf) -> None:
        # One slow test ends the batches at once; only a run of quick ones brings them back.
        recent = self._recent[node] = max(min(duration, 1.0), self._recent.get(node, 0.1) * 0.7)
        batch = min(len(self._queues.lanes[_lane_of(node)].units) // _BATCHES_LEFT, _MAX_BATCH)
        if recent > _QUICK_SECONDS or batch < 2 * _MIN_PENDING:
            self._top_up(node, _MIN_PENDING)
        elif len(self.node2pending[node]) <= batch // 2:
            self._top_up(node, batch)

    def _top_up(self, node: Any, wanted: int) -> None:
        if node.shutting_down or node not in self.node2collection:
            return
        pending, own, batch = self.node2pending[node], _lane_of(node), []
        while len(pending) < wanted:
            unit = self._queues.take(own, () if self._queues.lanes[own].units else self._busy())
            if unit is None:
                break
            pending += unit.tests
            batch += unit.tests
        if batch:
            node.send_runtest_some(batch)
        if len(pending) < min(wanted, _MIN_PENDING):
            node.shutdown()

    def _busy(self) -> list[float]:
        busy = [math.inf] * self.numnodes
        for node, pending in self.node2pending.items():
            if node in self.node2collection and not node.shutting_down:
                busy[_lane_of(node)] = sum(self._seconds[index] for index in pending)
        return busy

    def _give_back(self, lane: int, tests: list[int]) -> None:
        seconds = sum(self._seconds[index] for index in tests)
        self._queues.give_back(lane, queues.Unit(list(tests), seconds, 0))

    def remove_node(self, node: Any) -> str | None:
        """Return the test that a worker crashed in, and queue the rest for its replacement."""
        pending, self._last_removed_lane = self.node2pending.pop(node), _lane_of(node)
        if len(pending) > 1:
            self._give_back(_lane_of(node), pending[1:])
        return str(self.collection[pending[0]]) if pending else None


def _lane_of(node: Any) -> int:
    return int(node.gateway.spec.accelci_lane)
