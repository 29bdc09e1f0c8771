"""A fake of GKE's node pool API, with rules that are independent of accelci's catalog."""

import math
import re

from support.cloud import Endpoint

LOCATION = "/v1/projects/my-project/locations/us-east5"
POOLS = f"{LOCATION}/clusters/ci/nodePools"
MACHINES = r"ct(3p?|4p|5p)-hightpu-4t|(ct5lp-hightpu|ct6e-standard)-[148]t|tpu7x?-standard-[14]t"
COMPACT = (1, "COMPACT")


def error(status, message):
    return status, {"error": {"code": status, "message": message}}


def objection(pool):
    """Return why GKE would refuse the pool with a 400, as far as its rules are known."""
    machine, placement = pool["config"]["machineType"], pool.get("placementPolicy", {})
    scaling, count = pool.get("autoscaling", {}), pool.get("initialNodeCount", 0)
    if not re.fullmatch(r"[a-z](?:[-a-z0-9]{0,38}[a-z0-9])?", pool["name"]):
        return "Node_pool.name is not valid"
    if not re.fullmatch(MACHINES, machine):
        return "Unknown machine type"
    if machine.startswith("tpu7") and placement.get("type") in COMPACT:
        return "Use a workload policy instead"
    if "tpuTopology" not in placement:
        return None
    chips = math.prod(map(int, placement["tpuTopology"].split("x")))
    hosts = chips // int(machine[-2])
    if hosts < 2 or not machine.endswith("4t") or machine.startswith("ct3-"):
        return "A single-host pool takes no topology"
    if count not in ((0, hosts) if scaling.get("enabled") else (hosts,)):
        return "The node count does not fit the topology"
    if scaling.get("enabled") and scaling.get("maxNodeCount") != hosts:
        return "The maximum for each zone is no valid slice size"
    return None


class Gke(Endpoint):
    def __init__(self):
        super().__init__()
        default = {"name": "default-pool", "config": {"machineType": "e2-medium"}}
        self.pools = {"default-pool": {**default, "initialNodeCount": 1, "status": "RUNNING"}}
        self.policies = set()
        self.failure = None  # The next operation's error.
        self.polls = 2
        self._operations = []

    @property
    def table(self):
        return (
            "[gke]\nproject = 'my-project'\nlocation = 'us-east5'\ncluster = 'ci'\n"
            f"zone = 'us-east5-b'\nendpoint = '{self.url}'\n"
        )

    def answer(self, line, query, body, headers):
        if line == f"GET {POOLS}":
            return 200, {"nodePools": list(self.pools.values())}
        if line == f"POST {POOLS}":
            return self._create(body["nodePool"])
        if line.startswith(f"DELETE {POOLS}/") and (name := line.split("/")[-1]) in self.pools:
            self.pools[name]["status"] = "STOPPING"
            return self._begin(lambda failure: failure or self.pools.pop(name))
        if match := re.fullmatch(rf"GET {LOCATION}/operations/operation-(\d+)", line):
            return 200, next(self._operations[int(match[1])])
        return error(404, f"Not found: {line.split()[1]}.")

    def _create(self, pool):
        policy = pool.get("placementPolicy", {}).get("policyName")
        if reason := objection(pool):
            return error(400, reason)
        if policy and policy not in self.policies:
            return error(400, f"The resource policy {policy} was not found.")
        if pool["name"] in self.pools:
            return error(409, "Already exists.")
        self.pools[pool["name"]] = pool | {"status": "PROVISIONING"}

        def end(failure):
            conditions = {"conditions": [{"message": failure}]} if failure else {}
            self.pools[pool["name"]] |= {"status": "ERROR" if failure else "RUNNING", **conditions}

        return self._begin(end)

    def _begin(self, end):
        named = {"name": f"operation-{len(self._operations)}"}
        failure, self.failure = self.failure, None

        def states():
            for done in range(self.polls):
                metrics = [{"name": "NODES_COMPLETE", "intValue": done}]
                yield {**named, "status": "RUNNING", "progress": {"metrics": metrics}}
            end(failure)
            failed = {"error": {"code": 8, "message": failure}} if failure else {}
            while True:
                yield {**named, "status": "DONE", **failed}

        self._operations.append(states())
        return 200, {**named, "status": "PENDING"}
