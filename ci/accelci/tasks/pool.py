"""The tasks of TPU node pools on GKE."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from accelci.tasks.command import VALUE_OPTIONAL, command

if TYPE_CHECKING:
    from accelci.config.gke import Gke
    from accelci.pools.planning import PoolPlan

_PLACE = {
    "project": "The Google Cloud project (default, as for the next two: from the `gke` table).",
    "location": "The cluster's region or zone.",
    "cluster": "The cluster's name.",
}
_POOL = {
    "type": "Cloud's name (v5p-16), a generation and topology (v5p-2x2x2), or a generation.",
    "chips": "The number of chips. Without a value, the number in TYPE counts chips.",
    "machine_type": "Settles whether 2x4 is one host (default) or two.",
    "name": "The pool's name (default: tpu-GENERATION-pool).",
    "nodes": "How many single-host slices the pool has, or may scale to (default: 1).",
    "spot": "Use Spot machines.",
    "reservation": "Take the machines from this reservation.",
    "autoscale": "Start with no node, and let the autoscaler add them.",
    "max_lifetime": "Have GKE remove each node after this time, such as 24h.",
    "workload_policy": "For tpu7x on several hosts (default: tpu7x-TOPOLOGY-policy).",
    **_PLACE,
    "zone": "The nodes' zone (default: the cluster's, if it has one).",
}
_TIMEOUT = "Give up waiting after this time (default: 30m)."


def _place(given: Mapping[str, Any]) -> "Gke":
    from accelci import config
    from accelci.pools.planning import seconds

    flags = {key: given[key] for key in (*_PLACE, "zone") if given.get(key) is not None}
    if given.get("timeout") is not None:
        flags["timeout"] = seconds(given["timeout"], "--timeout")
    return config.values.with_flags(config.load().settings.gke, flags)


def _plan(given: Mapping[str, Any]) -> "PoolPlan":
    from accelci.pools import planning

    request = {field.name: given[field.name] for field in dataclasses.fields(planning.PoolRequest)}
    return planning.make(planning.PoolRequest(**request), _place(given))


def _print_json(data: object) -> None:
    import json

    print(json.dumps(data, indent=2))


@command("pool.plan", **_POOL, json="Print the request's body and nothing else.")
def plan(
    type: str,
    chips: str | bool | None = VALUE_OPTIONAL,
    machine_type: str | None = None,
    name: str | None = None,
    nodes: str | None = None,
    spot: bool = False,
    reservation: str | None = None,
    autoscale: bool = False,
    max_lifetime: str | None = None,
    workload_policy: str | None = None,
    project: str | None = None,
    location: str | None = None,
    cluster: str | None = None,
    zone: str | None = None,
    json: bool = False,
) -> None:
    """Show the GKE node pool for a TPU type. Needs no SDK, credentials or network."""
    made = _plan(locals())
    from accelci.pools import planning

    if json:
        print(made.reading, file=sys.stderr)
        _print_json({"nodePool": planning.node_pool(made)})
    else:
        planning.show(made)


@command("pool.create", **_POOL, timeout=_TIMEOUT, dry_run="Print the plan and create nothing.")
def create(
    type: str,
    chips: str | bool | None = VALUE_OPTIONAL,
    machine_type: str | None = None,
    name: str | None = None,
    nodes: str | None = None,
    spot: bool = False,
    reservation: str | None = None,
    autoscale: bool = False,
    max_lifetime: str | None = None,
    workload_policy: str | None = None,
    project: str | None = None,
    location: str | None = None,
    cluster: str | None = None,
    zone: str | None = None,
    timeout: str | None = None,
    dry_run: bool = False,
) -> None:
    """Create that node pool and wait for it. Safe to repeat."""
    made = _plan(locals())
    from accelci.pools import manage, planning

    (planning.show if dry_run else manage.create)(made)


@command("pool.list", **_PLACE, json="Print the API's JSON and nothing else.")
def list_pools(
    project: str | None = None,
    location: str | None = None,
    cluster: str | None = None,
    json: bool = False,
) -> None:
    """List a cluster's node pools."""
    place = _place(locals())
    from accelci.pools import manage

    pools = manage.listing(place)
    if json:
        _print_json({"nodePools": pools})
    else:
        manage.show(pools)


@command("pool.delete", pool="The pool's name.", **_PLACE, timeout=_TIMEOUT)
def delete(
    pool: str,
    project: str | None = None,
    location: str | None = None,
    cluster: str | None = None,
    timeout: str | None = None,
) -> None:
    """Delete a node pool that accelci created. Safe to repeat."""
    place = _place(locals())
    from accelci.pools import manage

    manage.delete(place, pool)


COMMANDS = (plan, create, list_pools, delete)
