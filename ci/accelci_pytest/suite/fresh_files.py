"""Keep a file that needs a fresh process apart from all others.

Importing a module may open the chip or configure JAX. So the shared workers never import such a
file, and its own process imports no other.
"""

import os
from pathlib import Path

import pytest

from accelci_pytest.protocol import PluginPlan


class FreshFiles:
    def __init__(self, plan: PluginPlan, config: pytest.Config) -> None:
        self._start = config.invocation_params.dir
        self._named = set(map(Path, plan.fresh_paths))
        self._own = self._absolute(plan.fresh_file) if plan.fresh_file else None
        self.set_aside: dict[str, str] = {}  # Each file's node id, by its path.

    def _absolute(self, path: str) -> Path:
        return Path(os.path.normpath(self._start / path))

    def _is_left_out(self, file: Path) -> bool:
        if self._own:
            return file != self._own
        real = file.resolve()
        return not self._named.isdisjoint([real, *real.parents])

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Turn `FILE::test` into `FILE` for a left-out file, or pytest would miss the test."""
        for index, arg in enumerate(session.config.args):
            name = arg.partition("::")[0]
            if (path := self._absolute(name)).is_file() and self._is_left_out(path):
                session.config.args[index] = name

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Keep a fresh process from loading the conftests of other folders."""
        return True if self._own and not self._own.is_relative_to(collection_path) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.File) or not self._is_left_out(collector.path):
            return None
        if not self._own:
            self.set_aside[os.path.relpath(collector.path, self._start)] = collector.nodeid
        return pytest.CollectReport(collector.nodeid, "passed", None, [])
