"""Name hosts in messages."""

from collections.abc import Mapping, Sequence

_COMPARED_LENGTH = 150


def named(hosts: Sequence[int]) -> str:
    """Return "host 1", or "hosts 0, 2 and 3"."""
    *others, last = map(str, hosts)
    return f"hosts {', '.join(others)} and {last}" if others else f"host {last}"


def by_message(messages: Mapping[int, str]) -> str:
    """Give each message once, after the hosts that have it."""
    hosts: dict[str, list[int]] = {}
    for host, message in messages.items():
        hosts.setdefault(_compared_part(message), []).append(host)
    return "\n".join(f"{named(each).capitalize()}: {messages[each[0]]}" for each in hosts.values())


def _compared_part(message: str) -> str:
    # JAX's long errors end in each host's own devices, and would otherwise be repeated for each.
    return (
        message[:_COMPARED_LENGTH]
        if len(message.partition("\n")[0]) > _COMPARED_LENGTH
        else message
    )
