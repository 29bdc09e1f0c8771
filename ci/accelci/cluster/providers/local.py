"""Run a cluster's nodes as processes on this machine."""

from collections.abc import Sequence

from accelci import log
from accelci.cluster.nodes import MAX_NODES, Node
from accelci.cluster.providers.interface import ClusterProvider, NamedCluster
from accelci.errors import UsageError

DEFAULT_NODES = 2


class LocalProvider(ClusterProvider):
    def listed_nodes(self) -> Sequence[Node]:
        if (count := self.named.cluster.nodes or DEFAULT_NODES) > MAX_NODES:
            raise UsageError(f"{self.named.place}.nodes is over the limit of {MAX_NODES}.")
        return [Node(f"node{number}", "127.0.0.1") for number in range(count)]

    def describe(self) -> str:
        return f"{super().describe()}, as processes on this machine"

    def down(self, force: bool) -> None:
        log.info(f"{self.named.name} has no machines, and its processes end with their run.")


def create(named: NamedCluster) -> ClusterProvider:
    return LocalProvider(named)
