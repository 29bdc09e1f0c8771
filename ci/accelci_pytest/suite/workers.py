"""Give each xdist worker its lane, and choose the scheduler."""

from collections.abc import Generator, Sequence
from typing import Any

import pytest

from accelci_pytest.protocol import PluginPlan


class Workers:
    def __init__(self, plan: PluginPlan, config: pytest.Config) -> None:
        self._plan = plan
        self._config = config

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        # execnet sets the variables before pytest loads. A replacement gets the dead worker's spec,
        # and with it the freed chip.
        for lane, (spec, env) in enumerate(zip(specs, self._plan.lanes, strict=False)):
            spec.env.update(env)
            spec.accelci_lane = lane

    def pytest_configure_node(self, node: Any) -> None:
        lane = self._plan.first_lane + node.gateway.spec.accelci_lane
        node.workerinput["accelci_lane"] = lane
        if self._plan.fresh_file:  # Tests choose their ports by this id, and all would have gw0.
            node.workerinput["workerid"] = f"gw{lane}"

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self, log: Any) -> Generator[None, Any, Any]:
        from xdist.scheduler import LoadScheduling

        from accelci_pytest.suite.scheduler import ByDuration

        scheduler = yield
        # A scheduler that the user chose, with --dist or in a conftest, stays.
        if self._config.known_args_namespace.dist == "no" and type(scheduler) is LoadScheduling:
            return ByDuration(self._config, log, self._plan)
        return scheduler
