"""The value types that several config tables share."""

from typing import Annotated, Literal, get_args

from accelci.accelerators import ACCELERATORS
from accelci.config.values import Check, OneOf, at_least, between, matching, not_empty


def _is_requirement(text: str) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement  # Slow to import.

    try:
        Requirement(text)
    except InvalidRequirement:
        return False
    return True


AcceleratorName = Annotated[str, OneOf(tuple(ACCELERATORS))]
Name = Annotated[str, matching(r"\w[\w.+-]*", "a name of letters, digits and _ . + -")]
Variable = Annotated[str, matching(r"[A-Za-z_]\w*", "the name of an environment variable")]
Env = dict[Variable, str]
Command = Annotated[tuple[str, ...], not_empty('a command such as ["make", "check"]')]
Dependency = Annotated[str, Check(_is_requirement, 'a requirement such as "flax>=0.10"')]
Count = Annotated[int, at_least(1)]
Seconds = Annotated[float, at_least(0)]
Limit = Annotated[float, at_least(0.1)]  # Seconds of a timeout that 0 cannot turn off.
Percentage = Annotated[float, between(0, 100, "a number from 0 to 100")]
CiEvent = Literal["pull-request", "push", "schedule", "manual"]
CI_EVENTS: tuple[CiEvent, ...] = get_args(CiEvent)
When = Annotated[tuple[CiEvent, ...], not_empty('at least one event, such as ["schedule"]')]
Endpoint = Annotated[
    str,
    matching(
        r"(https://[\w.-]+|http://(127\.0\.0\.1|localhost))(:\d+)?/?",
        "an https address, or an http one on 127.0.0.1",
    ),
]
