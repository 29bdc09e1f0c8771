"""The table of cluster providers.

The table is part of config, so that a cluster's keys can be checked without loading a cloud's SDK.
"""

from typing import NamedTuple


class ProviderTraits(NamedTuple):
    module: str  # A module of `accelci.cluster.providers`, with a function `create`.
    keys: tuple[str, ...] = ()  # The keys of a cluster's table that only this provider takes.
    required_keys: tuple[str, ...] = ()
    extra: str = ""  # The extra of accelci that installs the provider's SDK.
    is_remote: bool = True
    is_rented: bool = False  # A run starts the machines under a lease, and must give them back.


LOCAL_PROVIDER = "local"
CLUSTER_PROVIDERS = {
    LOCAL_PROVIDER: ProviderTraits("local", is_remote=False),
    "ssh": ProviderTraits("ssh", keys=("hosts", "hostfile")),
    "azure-vmss": ProviderTraits(
        "azure_vmss",
        keys=("subscription", "resource_group", "scale_set", "endpoint"),
        required_keys=("resource_group", "scale_set"),
        extra="azure",
        is_rented=True,
    ),
}
