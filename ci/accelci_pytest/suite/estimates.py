"""Estimate durations from the timings, which are only hints and may be stale or incomplete."""

import functools
import statistics

from accelci_pytest.protocol import Timings


class Estimates:
    def __init__(self, timings: Timings) -> None:
        self._timings = timings
        self._mean = statistics.fmean(timings.tests.values()) if timings.tests else 1.0

    def of_test(self, test: str) -> float:
        return max(self._timings.tests.get(test, self._mean), 1e-4)

    def of_entering(self, module: str) -> float:
        return self._timings.modules.get(module, 0.0)

    def of_module(self, module: str) -> float:
        """Return the time of all its tests. An unknown module takes as long as an average one."""
        known = self._module_seconds
        return known.get(module, statistics.fmean(known.values()) if known else 1.0)

    @functools.cached_property
    def _module_seconds(self) -> dict[str, float]:
        totals = dict(self._timings.modules)
        for test, seconds in self._timings.tests.items():
            module = test.partition("::")[0]
            totals[module] = totals.get(module, 0.0) + seconds
        return totals
