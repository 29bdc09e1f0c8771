"""Keep pytest's list of failed tests whole, for `--lf`, while several pytests run at once."""

import fcntl
from collections.abc import Generator
from typing import Any

import pytest

from accelci_pytest.protocol import PluginPlan

_KEY = "cache/lastfailed"


class LastFailed:
    """pytest reads the list as it starts and writes it at its end, over what others have added."""

    def __init__(self, plan: PluginPlan) -> None:
        self._plan = plan
        self._at_start: set[str] = set()

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if keeper := _keeper(session):
            self._at_start = set(keeper.lastfailed)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        with self._plan.in_phase_folder("last-failed.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if keeper := _keeper(session):
                own, stored = set(keeper.lastfailed), set(session.config.cache.get(_KEY, {}))
                mended, broken = self._at_start - own, own - self._at_start
                keeper.lastfailed = dict.fromkeys(sorted((stored - mended) | broken), True)
            return (yield)


def _keeper(session: pytest.Session) -> Any:
    return session.config.pluginmanager.get_plugin("lfplugin")
