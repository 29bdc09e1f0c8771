"""Keep the escape sequences in other programs' output from controlling the terminal."""

import re

from accelci import redact

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def visible(text: str) -> str:
    """Spell out control characters, and take the credentials out of URLs."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], redact.urls(text))


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)
