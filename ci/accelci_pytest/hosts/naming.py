"""Name hosts in messages."""

from collections.abc import Mapping, Sequence


def named(hosts: Sequence[int]) -> str:
    """Return "host 1", or "hosts 0, 2 and 3"."""
    *others, last = map(str, hosts)
    return f"hosts {', '.join(others)} and {last}" if others else f"host {last}"


def by_message(messages: Mapping[int, str]) -> str:
    """Give each message once, after the hosts that have it."""
    hosts: dict[str, list[int]] = {}
    for host, message in messages.items():
        hosts.setdefault(message, []).append(host)
    return "\n".join(f"{named(each).capitalize()}: {message}" for message, each in hosts.items())
