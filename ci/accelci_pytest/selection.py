"""Keeping this phase's tests. The user's own -m and -k apply as well."""

import pytest

from accelci_pytest.plan import Plan


class Selection:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @pytest.hookimpl(trylast=True)  # After conftests have added their markers.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        by_phase: dict[str, list[pytest.Item]] = {"single": [], "multi": []}
        for item in items:
            by_phase["multi" if item.get_closest_marker(self._plan.marker) else "single"].append(
                item
            )
        items[:] = by_phase.pop(self._plan.phase)
        if others := by_phase.popitem()[1]:
            config.hook.pytest_deselected(items=others)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._plan.emit("collected", count=len({item.nodeid for item in session.items}))
