"""Cluster providers, one module each. `config/cluster_providers.py` lists them."""

import importlib

from accelci.cluster.providers.interface import ClusterProvider, NamedCluster


def for_cluster(named: NamedCluster) -> ClusterProvider:
    module = importlib.import_module(f"{__name__}.{named.cluster.traits.module}")
    provider: ClusterProvider = module.create(named)
    return provider
