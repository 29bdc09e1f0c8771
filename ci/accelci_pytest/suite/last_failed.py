"""Keep pytest's list of failed tests whole, for `--lf`, while several pytests run at once."""

import fcntl
from collections.abc import Generator

import pytest

from accelci_pytest.protocol import PluginPlan

_KEY = "cache/lastfailed"


class LastFailed:
    """Merge in other processes' changes to the list, which pytest overwrites as it ends."""

    def __init__(self, plan: PluginPlan) -> None:
        self._plan = plan
        self._at_start: set[str] = set()

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._at_start = _stored(session.config)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        with self._plan.in_phase_folder("last-failed.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            of_others = _stored(session.config)
            result = yield
            own = _stored(session.config)
            fixed, broken = self._at_start - own, own - self._at_start
            if (merged := (of_others - fixed) | broken) != own:
                session.config.cache.set(_KEY, dict.fromkeys(sorted(merged), True))
            return result


def _stored(config: pytest.Config) -> set[str]:
    return set(config.cache.get(_KEY, {})) if hasattr(config, "cache") else set()
