"""Estimates from the timings that accelci hands over. They are hints and may be anything."""

import json
import statistics
from pathlib import Path


class Estimates:
    def __init__(self, path: Path) -> None:
        data = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        self.tests: dict[str, float] = data.get("tests", {})
        self.modules: dict[str, float] = data.get("modules", {})  # What entering one costs.
        self._usual = statistics.fmean(self.tests.values()) if self.tests else 1.0

    def of(self, test: str) -> float:
        return max(self.tests.get(test, self._usual), 1e-4)
