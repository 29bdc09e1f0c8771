"""This module estimates durations from the timings, which are hints and may be anything."""

import statistics

from accelci_pytest.protocol import Timings


class Estimates:
    def __init__(self, timings: Timings) -> None:
        self._timings = timings
        self._usual = statistics.fmean(timings.tests.values()) if timings.tests else 1.0

    def of_test(self, test: str) -> float:
        return max(self._timings.tests.get(test, self._usual), 1e-4)

    def of_entering(self, module: str) -> float:
        return self._timings.modules.get(module, 0.0)
