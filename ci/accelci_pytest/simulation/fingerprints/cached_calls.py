"""Give each call that `functools.cache` keeps a trail of its own, as a shared fixture has.

Otherwise the programs of such a call would count only for the first test to make it.
"""

import functools
from collections.abc import Callable
from typing import Any

from accelci_pytest.simulation.fingerprints.project_files import ProjectFiles
from accelci_pytest.simulation.fingerprints.trails import Trail, Trails


def watch(project: ProjectFiles, trails: Trails) -> None:
    own = functools.lru_cache

    @functools.wraps(own)
    def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
        if callable(maxsize):  # The decorator is used without parentheses.
            return lru_cache(typed=typed)(maxsize)
        cache = own(maxsize, typed)

        def decorate(function: Callable[..., Any]) -> Any:
            file = getattr(getattr(function, "__code__", None), "co_filename", "")
            return _with_trails(function, cache, trails) if project.code(file) else cache(function)

        return decorate

    functools.lru_cache = lru_cache


def _with_trails(function: Callable[..., Any], cache: Any, trails: Trails) -> Any:
    @cache  # type: ignore[untyped-decorator]
    def first_call(*args: Any, **kwargs: Any) -> tuple[Any, Trail]:
        __tracebackhide__ = True
        trails.open.append(trail := Trail())
        try:
            return function(*args, **kwargs), trail
        except BaseException:  # The cache keeps nothing, so the work is this test's alone.
            if not trail.is_blank:
                trails.open[0].shared.add(trail)
            raise
        finally:
            trails.open.remove(trail)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        value, trail = first_call(*args, **kwargs)
        if not trail.is_blank:
            trails.current().shared.add(trail)
        return value

    for name in ("cache_info", "cache_clear", "cache_parameters"):
        setattr(call, name, getattr(first_call, name))
    return call
