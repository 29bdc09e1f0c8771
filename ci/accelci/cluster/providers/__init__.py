"""This package has a module for each source of machines. Their table is part of config."""

import importlib

from accelci.cluster.providers.interface import ClusterProvider, NamedCluster


def for_cluster(named: NamedCluster) -> ClusterProvider:
    module = importlib.import_module(f"{__name__}.{named.cluster.traits.module}")
    provider: ClusterProvider = module.create(named)
    return provider
