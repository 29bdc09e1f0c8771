"""Use the hosts that config lists, without starting or stopping any machine."""

import dataclasses
import secrets
from collections.abc import Sequence

from accelci import files, log
from accelci.cluster import lease, login, nodes
from accelci.cluster.hosts import Busy, Hosts, private_folder
from accelci.cluster.nodes import Node
from accelci.cluster.providers.interface import ClusterProvider, NamedCluster

MAX_HOSTFILE_BYTES = 2**20
DOWN_CONNECT_SECONDS = 30


class SshProvider(ClusterProvider):
    def listed_nodes(self) -> Sequence[Node]:
        cluster, place = self.named.cluster, self.named.place
        lines, source = list(cluster.hosts), f"{place}.hosts"
        if cluster.hostfile:
            path = login.given_file(self.named.root, cluster.hostfile, f"{place}.hostfile")
            lines, source = files.read_text(path, MAX_HOSTFILE_BYTES).split("\n"), files.shown(path)
        return nodes.first(nodes.parse_hosts(lines, cluster, source), cluster, source)

    def down(self, force: bool) -> None:
        """Start a new keeper on each host, which ends the old one and cleans up after it."""
        named = self.named
        access, listed = login.find(named.root, named.cluster, named.place), self.listed_nodes()
        timeout = min(named.cluster.connect_timeout, DOWN_CONNECT_SECONDS)
        cluster = dataclasses.replace(named.cluster, connect_timeout=timeout)
        with private_folder() as folder:
            login.write_files(listed, access, folder)
            hosts = Hosts(cluster, secrets.token_hex(4), folder / "ssh_config", folder)
            try:
                with hosts.opened():
                    hosts.connect(listed, evicts="*" if force else lease.owner())
            except Busy as busy:
                log.info(f"Left alone: {busy}")
                return
        log.info(f"Nothing of accelci's is left on {named.name}.")


def create(named: NamedCluster) -> ClusterProvider:
    return SshProvider(named)
