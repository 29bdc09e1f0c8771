"""Create, list and delete node pools. Each operation is safe to repeat."""

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from accelci import log
from accelci.config.gke import Gke, GkeName
from accelci.config.values import convert
from accelci.errors import AccelciError, Unavailable, UsageError, needing_extra
from accelci.pools import planning
from accelci.pools.planning import OWN_LABEL, PoolPlan

if TYPE_CHECKING:
    from accelci.pools.gke_api import Pools


def _connect(place: Gke) -> "Pools":
    if absent := [key for key in ("project", "location", "cluster") if not getattr(place, key)]:
        flags = " and ".join(f"--{key}" for key in absent)
        raise UsageError(f"Say which cluster: give {flags}, or the same keys in the `gke` table.")
    with needing_extra("gcp"):
        from accelci.pools.gke_api import Pools
    return Pools(place)


def _is_ours(pool: Mapping[str, Any]) -> bool:
    return OWN_LABEL in pool.get("config", {}).get("resourceLabels", {}).items()


def _shape(pool: Mapping[str, Any]) -> dict[str, object]:
    machine, placement = pool.get("config", {}), pool.get("placementPolicy", {})
    scaling = pool.get("autoscaling", {})
    most = scaling.get("maxNodeCount") or scaling.get("totalMaxNodeCount")
    bounds = f"{scaling.get('minNodeCount', 0)} to {most}"
    shape = {
        "machine type": machine.get("machineType"),
        # GKE fills in the topology of a pool with a policy, and a policy for a compact one.
        "topology": placement.get("tpuTopology"),
        "workload policy": placement.get("policyName"),
        "nodes": bounds if scaling.get("enabled") else pool.get("initialNodeCount"),
        "zones": ",".join(pool.get("locations", ())),
        "spot": "yes" if machine.get("spot") else None,
        "reservation": ",".join(machine.get("reservationAffinity", {}).get("values", ())),
        "max lifetime": machine.get("maxRunDuration"),
    }
    return {key: value or "none" for key, value in shape.items()}


def _refuse_another_shape(plan: PoolPlan, found: Mapping[str, Any]) -> None:
    has, wanted = _shape(found), _shape(planning.node_pool(plan))
    if plan.workload_policy:
        wanted["topology"] = "none" if has["topology"] == "none" else plan.slice.topology
    else:
        del wanted["workload policy"]
    changes = [f"{key} {has[key]}, not {wanted[key]}" for key in wanted if has[key] != wanted[key]]
    if changes:
        raise UsageError(
            f"A pool named {plan.name} exists with another shape: {'; '.join(changes)}. "
            "Choose another --name, or delete it."
        )


def create(plan: PoolPlan) -> None:
    api = _connect(plan.place)
    log.info(plan.reading)
    with log.step(f"Create {plan.name}"):
        is_new = plan.name not in api.all() and _request(api, plan)
        while True:
            if (found := api.all().get(plan.name)) is None:
                raise Unavailable(f"{plan.name} was deleted in the meantime. Create it again.")
            if not is_new:
                _refuse_another_shape(plan, found)
            if found["status"] not in ("PROVISIONING", "RECONCILING"):
                break
            api.pause(f"{plan.name} is {found['status']}")
    if not _is_ours(found):
        log.warning(f"{plan.name} was not made by accelci, so pool.delete will leave it alone.")
    scopes = found.get("config", {}).get("oauthScopes", ())
    if not any("/devstorage." in scope or scope.endswith("/cloud-platform") for scope in scopes):
        log.warning(f"{plan.name} has no scope to pull private images. To get it, create it anew.")
    if found["status"] != "RUNNING":
        from accelci.pools.gke_api import with_remedy

        said = [condition.get("message", "") for condition in found.get("conditions", ())]
        why = ": ".join(filter(None, [found["status"], *said, found.get("statusMessage")]))
        raise Unavailable(f"{with_remedy(f'{plan.name} is {why}')}\n{_how_to_delete(plan)}")
    log.info(
        f"{plan.name} is running." if is_new else f"{plan.name} exists already, and is running."
    )


def _how_to_delete(plan: PoolPlan) -> str:
    return f"What is left of it may be billed: run `accelci pool.delete {plan.name}`."


def _request(api: "Pools", plan: PoolPlan) -> bool:
    """Create the pool. Return False if someone else, or our own earlier attempt, already has."""
    from accelci.pools.gke_api import AlreadyExists, OperationFailed

    with contextlib.suppress(AlreadyExists):
        try:
            api.create(planning.node_pool(plan))
        except KeyboardInterrupt:
            log.warning(f"GKE goes on creating {plan.name}. {_how_to_delete(plan)}")
            raise
        except AccelciError as error:
            notes = [str(error)]
            if isinstance(error, OperationFailed):
                notes.append(_how_to_delete(plan))
            if plan.workload_policy and "policy" in str(error).lower():
                notes.append(f"Its policy is made with: {planning.policy_command(plan)}")
            raise type(error)("\n".join(notes)) from None
        return True
    return False


def listing(place: Gke) -> list[dict[str, Any]]:
    return list(_connect(place).all().values())


def show(pools: list[dict[str, Any]]) -> None:
    keys = ("machine type", "topology", "nodes", "spot")
    rows = [
        (p["name"], p["status"], *(_shape(p)[key] for key in keys), "yes" if _is_ours(p) else "no")
        for p in pools
    ]
    log.table([("pool", "status", *keys, "accelci's"), *rows])


def delete(place: Gke, name: str) -> None:
    name, api = convert(GkeName, name, "NAME"), _connect(place)
    pools = api.all()
    if (found := pools.get(name)) is None:
        others = ", ".join(other for other, pool in pools.items() if _is_ours(pool)) or "none"
        log.info(f"There is no pool {name} to delete. accelci's pools here: {others}.")
        return
    if not _is_ours(found):
        raise UsageError(
            f"{name} lacks the label {'='.join(OWN_LABEL)}, so accelci leaves it alone. "
            "If you are sure, use `gcloud container node-pools delete`."
        )
    with log.step(f"Delete {name}"):
        if found["status"] != "STOPPING":
            try:
                api.delete(name)
            except UsageError:  # The pool may be gone because another delete was quicker.
                if name in api.all():
                    raise
        while name in api.all():
            api.pause(f"{name} is still there")
    log.info(f"{name} is deleted.")
