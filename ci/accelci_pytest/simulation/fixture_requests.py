"""Find the fixtures that code requests at run time, with `request.getfixturevalue`."""

from collections.abc import Callable, Sequence
from typing import Any

import pytest


def after_each(request: Any, listener: Callable[[str], None]) -> None:
    """Call the listener with the name of each fixture that is obtained through this request."""
    get = request.getfixturevalue

    def get_and_notify(name: str) -> object:
        value = get(name)
        listener(name)
        return value

    request.getfixturevalue = get_and_notify


def so_far(item: pytest.Item) -> Sequence[str]:
    """Return the names of a test's fixtures, including those that it has requested at run time."""
    return getattr(getattr(item, "_request", None), "fixturenames", ())


def resolved(request: Any, name: str) -> Any:
    """Return the definition that pytest has used for a name, or None if its set-up failed."""
    return getattr(request, "_fixture_defs", {}).get(name)


def is_visible(fixturedef: Any, test_id: str) -> bool:
    """Tell whether a test can request the fixture, which other folders may define anew."""
    place: str = fixturedef.baseid
    return place in ("", ".") or test_id.startswith((f"{place}/", f"{place}::"))
