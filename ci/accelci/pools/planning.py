"""Plan a node pool, as an API request and as a gcloud command, without an SDK or the network."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

from accelci import log
from accelci.config.gke import ComputeName, Gke, GkeName
from accelci.config.values import convert, parse_count
from accelci.errors import UsageError
from accelci.pools import slices
from accelci.pools.slices import Slice

OWN_LABEL = ("managed-by", "accelci")
# gcloud calls these gke-default. Without them, a node can pull no private image.
SCOPES = tuple(
    f"https://www.googleapis.com/auth/{name}"
    for name in (
        "devstorage.read_only",
        "logging.write",
        "monitoring",
        "service.management.readonly",
        "servicecontrol",
        "trace.append",
    )
)
_SELECTOR = "cloud.google.com/"
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class PoolRequest:
    """The pool's options as the user typed them, before validation."""

    type: str
    chips: str | bool | None = None
    machine_type: str | None = None
    name: str | None = None
    nodes: str | None = None
    spot: bool = False
    reservation: str | None = None
    autoscale: bool = False
    max_lifetime: str | None = None
    workload_policy: str | None = None


@dataclass(frozen=True)
class PoolPlan:
    slice: Slice
    reading: str  # A sentence that tells the user how the type was interpreted.
    place: Gke
    name: str
    nodes: int
    spot: bool
    reservation: str | None
    autoscale: bool
    lifetime_seconds: int | None
    workload_policy: str | None

    @property
    def is_compact(self) -> bool:
        return self.slice.hosts > 1 and not self.workload_policy

    @property
    def node_selector(self) -> dict[str, str]:
        labels = {
            "gke-tpu-accelerator": self.slice.label,
            "gke-tpu-topology": self.slice.topology,
            "placement-policy-name": self.workload_policy,
        }
        return {_SELECTOR + key: value for key, value in labels.items() if value}


def make(request: PoolRequest, place: Gke) -> PoolPlan:
    chosen, reading = slices.read(request.type, request.chips, request.machine_type)
    generation = chosen.tpu.generation
    name = f"tpu-{generation.cloud_name}-pool" if request.name is None else request.name
    nodes = chosen.hosts if request.nodes is None else parse_count(request.nodes, "--nodes")
    if chosen.hosts > 1 and nodes != chosen.hosts:
        raise UsageError(f"A pool of this slice has its {chosen.hosts} hosts. Leave out --nodes.")
    if request.spot and request.reservation:
        raise UsageError("Spot machines cannot come from a reservation. Give one of the two.")
    if request.reservation is not None and not re.fullmatch(r"[a-z][\w./:-]*", request.reservation):
        raise UsageError(f"--reservation: {request.reservation!r} is not a reservation's name.")
    if place.location and not place.node_zone:
        raise UsageError(
            f"{place.location} is a region, and GKE would make the nodes in each of its zones. "
            "Give --zone."
        )
    policy = None
    if chosen.hosts > 1 and generation.gke and generation.gke.needs_workload_policy:
        usual = f"{generation.cloud_name}-{chosen.topology}-policy"
        policy = convert(ComputeName, request.workload_policy or usual, "--workload-policy")
    elif request.workload_policy:
        raise UsageError("--workload-policy is for tpu7 and tpu7x on several hosts. Leave it out.")
    return PoolPlan(
        slice=chosen,
        reading=reading,
        place=place,
        name=convert(GkeName, name, "--name"),
        nodes=nodes,
        spot=request.spot,
        reservation=request.reservation,
        autoscale=request.autoscale,
        lifetime_seconds=None if request.max_lifetime is None else _lifetime(request.max_lifetime),
        workload_policy=policy,
    )


def seconds(text: str, flag: str) -> int:
    if not (match := re.fullmatch(r"0*([1-9][0-9]{0,7}) ?([smhd]?)", text.strip().lower())):
        raise UsageError(f"{flag}: expected a time such as 90s, 30m, 24h or 7d, but got {text!r}.")
    return int(match[1]) * _UNITS[match[2]]


def _lifetime(text: str) -> int:
    if not 30 <= (found := seconds(text, "--max-lifetime")) <= 120 * _UNITS["d"]:
        raise UsageError(f"--max-lifetime: {found} s is not from 30s to 120d. Is a unit missing?")
    return found


def node_pool(plan: PoolPlan) -> dict[str, Any]:
    """Return the pool in the API's own JSON."""
    machine: dict[str, Any] = {"machineType": plan.slice.machine_type}
    machine |= {"resourceLabels": dict([OWN_LABEL]), "oauthScopes": list(SCOPES)}
    pool: dict[str, Any] = {"name": plan.name, "config": machine}
    pool["initialNodeCount"] = 0 if plan.autoscale else plan.nodes
    if plan.is_compact:
        pool["placementPolicy"] = {"type": "COMPACT", "tpuTopology": plan.slice.topology}
    if plan.workload_policy:
        pool["placementPolicy"] = {"policyName": plan.workload_policy}
    # Use the bounds per zone: with total bounds, GKE does not treat the pool as a slice.
    if plan.autoscale:
        pool["autoscaling"] = {"enabled": True, "minNodeCount": 0, "maxNodeCount": plan.nodes}
    if plan.place.node_zone:
        pool["locations"] = [plan.place.node_zone]
    if plan.spot:
        machine["spot"] = True
    if plan.reservation:
        machine["reservationAffinity"] = {
            "consumeReservationType": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [plan.reservation],
        }
    if plan.lifetime_seconds:
        machine["maxRunDuration"] = f"{plan.lifetime_seconds}s"
    return pool


def _gcloud(words: list[str], flags: dict[str, object]) -> list[str]:
    given = {
        flag: value for flag, value in flags.items() if value is not None and value is not False
    }
    return ["gcloud", *words, *(f"--{f}" if v is True else f"--{f}={v}" for f, v in given.items())]


def gcloud(plan: PoolPlan) -> list[str]:
    place = plan.place
    flags: dict[str, object] = {
        "project": place.project,
        "cluster": place.cluster or "CLUSTER",
        "location": place.location or "LOCATION",
        "node-locations": place.node_zone or "ZONE",
        "machine-type": plan.slice.machine_type,
        "num-nodes": 0 if plan.autoscale else plan.nodes,
        "labels": "=".join(OWN_LABEL),
        "scopes": "gke-default",
        "placement-policy": plan.workload_policy,
        "spot": plan.spot,
    }
    if plan.is_compact:
        flags |= {"placement-type": "COMPACT", "tpu-topology": plan.slice.topology}
    if plan.autoscale:
        flags |= {"enable-autoscaling": True, "min-nodes": 0, "max-nodes": plan.nodes}
    if plan.reservation:
        flags |= {"reservation-affinity": "specific", "reservation": plan.reservation}
    if plan.lifetime_seconds:
        flags["max-run-duration"] = f"{plan.lifetime_seconds}s"
    return _gcloud(["container", "node-pools", "create", plan.name], flags)


def policy_command(plan: PoolPlan) -> str:
    words = ["compute", "resource-policies", "create", "workload-policy", str(plan.workload_policy)]
    flags: dict[str, object] = {"project": plan.place.project, "type": "HIGH_THROUGHPUT"}
    flags |= {"region": plan.place.region or "REGION", "accelerator-topology": plan.slice.topology}
    return shlex.join(_gcloud(words, flags))


def show(plan: PoolPlan) -> None:
    chosen = plan.slice
    placement = "COMPACT" if plan.is_compact else "none"
    log.info(plan.reading)
    log.table(
        [
            ("Pool", plan.name),
            ("Machine type", chosen.machine_type),
            ("Topology", chosen.topology),
            ("Hosts", chosen.hosts),
            ("Chips a host", chosen.chips_per_host),
            ("Nodes", f"0 to {plan.nodes}" if plan.autoscale else plan.nodes),
            ("Placement", f"policy {plan.workload_policy}" if plan.workload_policy else placement),
            ("GKE label", chosen.label),
        ]
    )
    selector = "".join(f"\n    {key}: {value}" for key, value in plan.node_selector.items())
    log.info(f"\nIn the pod's spec:\n  nodeSelector:{selector}")
    limit = f"google.com/tpu: {chosen.chips_per_host}"
    log.info(f"In its container:\n  resources:\n    limits:\n      {limit}")
    if plan.workload_policy:
        log.info(f"\nFirst, once for the region:\n  {policy_command(plan)}")
    log.info(f"\nWith gcloud:\n  {shlex.join(gcloud(plan))}")
