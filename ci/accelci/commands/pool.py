"""Commands for TPU node pools on GKE."""

import sys
from typing import TYPE_CHECKING, Any

from accelci.commands.declaration import (
    Command,
    DryRunOption,
    Options,
    optional_value,
    positional,
    switch,
    value,
)
from accelci.commands.shared import JsonOption

if TYPE_CHECKING:
    from accelci.config.gke import Gke
    from accelci.pools.planning import PoolPlan


class _GkeOptions(Options):
    project = value("The Google Cloud project (default: from the `gke` table).")
    location = value("The cluster's region or zone (default: from the `gke` table).")
    cluster = value("The cluster's name (default: from the `gke` table).")

    def gke(self, zone: str | None = None, timeout: str | None = None) -> "Gke":
        """Return the `gke` table, overridden by the flags."""
        from accelci import config
        from accelci.pools.planning import seconds

        flags = {
            "project": self.project,
            "location": self.location,
            "cluster": self.cluster,
            "zone": zone,
            "timeout": None if timeout is None else seconds(timeout, "--timeout"),
        }
        given = {key: flag for key, flag in flags.items() if flag is not None}
        return config.values.with_flags(config.load().settings.gke, given)


class _TimeoutOption(Options):
    timeout = value("Give up waiting after this time (default: 30m).")


class _ShapeOptions(Options):
    type = positional(
        "Cloud's name (v5p-16), a generation and topology (v5p-2x2x2), or a generation."
    )
    chips = optional_value("The number of chips. Without a value, the number in TYPE counts chips.")
    machine_type = value("Settles whether 2x4 is one host (default) or two.")
    name = value("The pool's name (default: tpu-GENERATION-pool).")
    nodes = value("How many single-host slices the pool has, or may scale to (default: 1).")
    spot = switch("Use Spot machines.")
    reservation = value("Take the machines from this reservation.")
    autoscale = switch("Start with no node, and let the autoscaler add them.")
    max_lifetime = value("Have GKE remove each node after this time, such as 24h.")
    workload_policy = value("For tpu7x on several hosts (default: tpu7x-TOPOLOGY-policy).")


class _PoolOptions(_ShapeOptions, _GkeOptions):
    zone = value("The nodes' zone (default: the cluster's, if it has one).")

    def plan(self, timeout: str | None = None) -> "PoolPlan":
        from accelci.pools import planning

        shape = {option.name: getattr(self, option.name) for option in _ShapeOptions.declared()}
        return planning.make(planning.PoolRequest(**shape), self.gke(self.zone, timeout))


def _print_json(data: object) -> None:
    import json

    print(json.dumps(data, indent=2))


class _PlanOptions(_PoolOptions):
    json = switch("Print the request's body and nothing else.")


def _plan(options: _PlanOptions) -> None:
    from accelci.pools import planning

    plan = options.plan()
    if options.json:
        print(plan.reading, file=sys.stderr)
        _print_json({"nodePool": planning.node_pool(plan)})
    else:
        planning.show(plan)


class _CreateOptions(_PoolOptions, _TimeoutOption, DryRunOption):
    pass


def _create(options: _CreateOptions) -> None:
    from accelci.pools import manage, planning

    plan = options.plan(options.timeout)
    if options.dry_run:
        planning.show(plan)
    else:
        manage.create(plan)


class _ListOptions(_GkeOptions, JsonOption):
    pass


def _list(options: _ListOptions) -> None:
    from accelci.pools import manage

    pools = manage.listing(options.gke())
    if options.json:
        _print_json({"nodePools": pools})
    else:
        manage.show(pools)


class _PoolNameOption(Options):
    pool = positional("The pool's name.")


class _DeleteOptions(_PoolNameOption, _GkeOptions, _TimeoutOption):
    pass


def _delete(options: _DeleteOptions) -> None:
    from accelci.pools import manage

    manage.delete(options.gke(timeout=options.timeout), options.pool)


COMMANDS: list[Command[Any]] = [
    Command(
        "pool.plan",
        "Show the GKE node pool for a TPU type. Needs no SDK, credentials or network.",
        _PlanOptions,
        _plan,
    ),
    Command(
        "pool.create",
        "Create that node pool and wait for it. Safe to repeat.",
        _CreateOptions,
        _create,
    ),
    Command("pool.list", "List a cluster's node pools.", _ListOptions, _list),
    Command(
        "pool.delete",
        "Delete a node pool that accelci created. Safe to repeat.",
        _DeleteOptions,
        _delete,
    ),
]
