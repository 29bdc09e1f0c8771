"""Work out which TPU a cluster's nodes form, and how the ranks of a step divide its chips."""

import os
from dataclasses import dataclass

from accelci import config, log
from accelci.cluster.nodes import parse_hosts
from accelci.config.cluster import Cluster, Step
from accelci.errors import Unavailable, UsageError
from accelci.hardware import catalog, confinement, tpu


@dataclass(frozen=True)
class ClusterTpu:
    type: catalog.TpuType
    is_simulated: bool
    is_one_host: bool  # All nodes are processes that share the chips of one machine.
    visible_chips: tuple[int, ...] = ()  # If empty, the ranks use all chips of their hosts.

    def grid(self, step: Step, addresses: list[str], place: str) -> confinement.ProcessGrid | None:
        """Divide the chips between a step's ranks."""
        if not step.is_one_job:
            return None
        sharing = step.processes_per_node * (len(addresses) if self.is_one_host else 1)
        hosts = addresses[:1] if self.is_one_host else addresses
        where = f"{place}, step {step.name}"
        try:
            return confinement.ProcessGrid.over(
                self.type, hosts, sharing, where, self.visible_chips
            )
        except UsageError:
            if step.on == "mpi":  # Its ranks need not fit the chips, as they may not use JAX.
                return None
            raise


def listed_hosts(cluster: Cluster, place: str) -> int | None:
    """Count the hosts from config alone, without reading a hostfile or asking a cloud."""
    of_slice = catalog.parse(cluster.tpu, f"{place}.tpu").fewest_hosts if cluster.tpu else None
    named = len(parse_hosts(cluster.hosts, cluster, f"{place}.hosts")) if cluster.hosts else 0
    return cluster.nodes or named or of_slice


def simulated(
    project: config.Project, cluster: Cluster, nodes: int, place: str
) -> ClusterTpu | None:
    """Choose the TPU to simulate: the cluster's `tpu`, or else one that fits the node count.

    The latter is `default-simulation`, or a slice of its generation.
    """
    is_one_host = nodes == 1 or not cluster.traits.is_remote
    if cluster.tpu:
        named = catalog.parse(cluster.tpu, f"{place}.tpu")
        return ClusterTpu(named, is_simulated=True, is_one_host=is_one_host)
    usual = catalog.parse(project.settings.default_simulation, project.place("default_simulation"))
    if is_one_host and usual.fewest_hosts == 1:
        return ClusterTpu(usual, is_simulated=True, is_one_host=is_one_host)
    chips = catalog.CHIPS_PER_SLICE_HOST * (1 if is_one_host else nodes)
    if chips not in catalog.usual_topologies(usual.generation):
        log.warning(
            f"{place}: no {usual.generation.name} slice has {nodes} hosts, so the ranks are plain "
            'CPUs with no compile check. If they are a slice, name it, as in tpu = "v5p-32".'
        )
        return None
    fitting = catalog.with_chips(usual.generation, chips, place)
    return ClusterTpu(fitting, is_simulated=True, is_one_host=is_one_host)


def real(project: config.Project, cluster: Cluster, place: str) -> ClusterTpu | None:
    """Return the cluster's real TPU, or None if it need not be known.

    Unless config names it for remote hosts, it is needed only when JAX ranks share a host.
    """
    is_one_host = not cluster.traits.is_remote
    enabled = (step for step in cluster.steps if step.enabled and step.on == "jax")
    sharing = [
        s for s in enabled if s.processes_per_node > 1 or (is_one_host and cluster.nodes != 1)
    ]
    if cluster.tpu and not is_one_host:
        named = catalog.parse(cluster.tpu, f"{place}.tpu")
        return ClusterTpu(named, is_simulated=False, is_one_host=False)
    if not sharing:
        return None
    if not is_one_host:
        raise UsageError(
            f"{place}, step {sharing[0].name}: to give each process its chips, accelci must know "
            'the hosts\' TPU. Add it to the cluster, as in tpu = "v5e-8".'
        )
    found = tpu.detect(project.sysroot, project.settings.tpu_pci_ids)
    if found is None:
        raise Unavailable(f"{place}: this machine has no TPU. Pass --local to simulate one.")
    chips = confinement.visible_chips(os.environ, len(found.chips), found.name)
    here = catalog.with_chips(found.generation, len(chips), place)
    if cluster.tpu and catalog.parse(cluster.tpu, f"{place}.tpu") != here:
        raise Unavailable(f"{place}.tpu is {cluster.tpu}, but this machine has a {here.name}.")
    return ClusterTpu(here, is_simulated=False, is_one_host=True, visible_chips=tuple(chips))
