"""Parse the machines of a cluster from a list or a hostfile."""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from accelci.config.cluster import Cluster
from accelci.errors import UsageError

MAX_NODES = 1024
HOST_NAME = re.compile(r"(?!.{254})\w[\w-]*(\.\w[\w-]*)*\.?", re.ASCII)
_ENTRY = re.compile(
    r"(?:(?P<user>\w[\w.$-]*)@)?(?P<host>\[[^\]]*\]|[^:]*|.*:.*:.*)(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)
_MPI_OPTION = re.compile(r"(max[-_])?slots=\d+", re.I)


@dataclass(frozen=True)
class Node:
    name: str  # The node's label in the log, and its alias for ssh.
    address: str
    user: str | None = None
    port: int | None = None


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return "%" not in text


def parse_hosts(lines: Iterable[str], cluster: Cluster, place: str) -> list[Node]:
    """Parse lines that are `ADDRESS NAME`, or `[USER@]HOST[:PORT]` entries with commas between."""
    nodes: list[Node] = []
    for number, line in enumerate(lines, 1):
        words = [w for w in line.partition("#")[0].split() if not _MPI_OPTION.fullmatch(w)]
        where = f"{place}, {'line' if cluster.hostfile else 'entry'} {number}"
        if len(words) == 2 and is_address(words[0]) and _is_name(words[1]):
            nodes.append(Node(words[1].lower(), words[0], cluster.user, cluster.port))
        else:
            entries = filter(None, map(str.strip, " ".join(words).split(",")))
            nodes += [_node(entry, cluster, where) for entry in entries]
        if len(nodes) > MAX_NODES:
            raise UsageError(f"{place} has more than the limit of {MAX_NODES} hosts.")
    if not nodes:
        raise UsageError(f"{place} lists no host. Give `hosts` or a `hostfile` with at least one.")
    # Several servers on one address, as behind forwarded ports, are told apart by the port.
    names = Counter(node.name for node in nodes)
    nodes = [replace(n, name=f"{n.name}-{n.port or 22}") if names[n.name] > 1 else n for n in nodes]
    _refuse_duplicates(nodes, place)
    return nodes


def _refuse_duplicates(nodes: list[Node], place: str) -> None:
    (address, _), address_count = Counter((n.address, n.port or 22) for n in nodes).most_common()[0]
    name, name_count = Counter(node.name for node in nodes).most_common()[0]
    if address_count > 1 or name_count > 1:
        repeated = address if address_count > 1 else name
        raise UsageError(f"{place} lists {repeated} twice. List each host once.")


def _is_name(text: str) -> bool:
    # Only digits and dots would be a mistyped address.
    return bool(HOST_NAME.fullmatch(text)) and not re.fullmatch(r"[\d.]+", text)


def _node(entry: str, cluster: Cluster, where: str) -> Node:
    if match := _ENTRY.fullmatch(entry):
        host, port = match["host"].lower(), int(match["port"] or cluster.port or 22)
        host = host[1:-1] if host.startswith("[") else host
        if (is_address(host) or _is_name(host)) and 0 < port < 2**16:
            given = port if match["port"] else cluster.port
            return Node(host.replace(":", "_"), host, match["user"] or cluster.user, given)
    raise UsageError(
        f"{where}: {entry[:80]!r} is not a host. Write HOST, USER@HOST:PORT or ADDRESS NAME."
    )


def first(nodes: list[Node], cluster: Cluster, place: str) -> list[Node]:
    if len(nodes) < (cluster.nodes or 0):
        raise UsageError(f"nodes = {cluster.nodes}, but {place} has {len(nodes)}.")
    return nodes[: cluster.nodes]
