"""Read and combine the pytest arguments that select tests."""

import re
from collections.abc import Sequence

_LISTING = re.compile(
    r"--(co|collect-?only|fixtures(-per-test)?|funcargs|markers|setup-?(plan|only)|cache-show(=.*)?"
    r"|help|version)|-[hV]"
)


def only_lists(args: Sequence[str]) -> bool:
    """Tell whether pytest will list something, and run no test."""
    return any(map(_LISTING.fullmatch, args))


def narrowed(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    """Join two lists so that the `-m` and `-k` of both apply. pytest would keep only the last."""
    result = [*first, *second]
    for flag in ("-m", "-k"):
        expressions = _expression(first, flag), _expression(second, flag)
        if all(expressions):
            result += [flag, "({}) and ({})".format(*expressions)]
    return tuple(result)


def _expression(args: Sequence[str], flag: str) -> str:
    found = ""
    for arg, following in zip(args, [*args[1:], ""], strict=False):
        # Switches may share its dash, as in `-xk name`.
        if match := re.fullmatch(rf"-[xqvls]*{flag[1]}(=?(.*))", arg, re.S):
            found = match[2] if match[1] else following
    return found
