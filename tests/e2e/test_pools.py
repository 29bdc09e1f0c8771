"""The real google-cloud-container against a stand-in."""

import json

import pytest

from support.gke import Gke, error


@pytest.fixture
def gke(scratch):
    cloud = Gke()
    scratch.configure(cloud.table)
    yield cloud
    cloud.close()


def test_a_plan_needs_no_sdk(scratch):
    scratch.write("google/__init__.py", "raise ImportError('not installed')")
    result = scratch.run("invoke", "pool.plan", "v5p-8", "--chips", "--json").expect(
        0, "8 v5p chips"
    )
    assert json.loads(result.stdout)["nodePool"]["placementPolicy"]["tpuTopology"] == "2x2x2"
    shown = ("gke-tpu-topology: 2x2x2", "google.com/tpu: 4", "--placement-policy=", "HIGH_THROUGH")
    scratch.accelci("pool.plan", "tpu7x", "--chips", "8").expect(0, *shown)
    scratch.accelci("pool.create", "v5p-8").expect(2, "give --project and --location and --cluster")
    place = ("--project=p", "--location=us-east5-a", "--cluster=c")
    scratch.accelci("pool.list", *place).expect(3, "accelci[gcp]")


@pytest.mark.slow
def test_a_pools_life(scratch, gke):
    gke.on("POST", error(400, "Cluster is running incompatible operation operation-9."))
    gke.on("operations", error(503, "Try again."))
    create = ("pool.create", "v5p-16", "--autoscale", "--spot", "--max-lifetime=2h")
    scratch.accelci(*create).expect(0, "NODES_COMPLETE 1", "tpu-v5p-pool is running")
    assert gke.pools["tpu-v5p-pool"]["locations"] == ["us-east5-b"]
    scratch.accelci(*create).expect(0, "exists already")
    scratch.accelci("pool.create", "v5p-32").expect(2, "topology 2x2x2, not 2x2x4", "spot yes")
    assert gke.count("POST") == 2
    row = scratch.accelci("pool.list").expect(0).stdout.splitlines()[-1]
    assert " ".join(row.split()) == "tpu-v5p-pool RUNNING ct5p-hightpu-4t 2x2x2 0 to 2 yes yes"
    scratch.accelci("pool.delete", "default-pool").expect(2, "leaves it alone")
    for said in ("is deleted", "There is no pool"):
        scratch.accelci("pool.delete", "tpu-v5p-pool").expect(0, said)
    assert list(gke.pools) == ["default-pool"]


def test_an_operation_that_is_done_and_failed(scratch, gke):
    gke.failure = "[GCE_STOCKOUT]: Instance creation failed."
    for _ in range(2):  # The second attempt finds the broken pool.
        scratch.accelci("pool.create", "v6e-4").expect(3, "another --zone", "pool.delete tpu-v6e")
    gke.failure = "Internal error."
    scratch.accelci("pool.delete", "tpu-v6e-pool").expect(3, "Internal error")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "code", "message"),
    [
        (error(403, "Insufficient regional quota to satisfy request."), 3, "more TPU quota"),
        (error(403, 'Required "container.clusters.update" permission.'), 3, "roles/container"),
        (error(429, "Insufficient quota."), 3, "more TPU quota"),
        (error(401, "Invalid credentials."), 3, "application-default login"),
        (error(500, "Internal error."), 3, "Internal error"),
        (error(400, "Not in this zone."), 2, "Cannot create tpu-v4-pool: Not in this zone."),
    ],
)
def test_refusals_say_what_to_do(scratch, gke, answer, code, message):
    gke.on("POST", answer, times=99)
    scratch.accelci("pool.create", "v4-8").expect(code, message)


@pytest.mark.slow
def test_a_busy_cluster_is_waited_for(scratch, gke):
    gke.on("POST", error(400, "Operation operation-9 is currently upgrading cluster ci."))
    gke.on("POST", error(429, "Too many operations, which is over the quota."), times=6)
    result = scratch.accelci("pool.create", "v4-8").expect(0, "is running")
    assert "TPU quota" not in result.text
    assert "private images" not in result.text
    del gke.pools["tpu-v4-pool"]["config"]["oauthScopes"]
    scratch.accelci("pool.create", "v4-8").expect(0, "private images")


@pytest.mark.slow
def test_a_workload_policy_must_exist(scratch, gke):
    scratch.accelci("pool.create", "v7x-16").expect(2, "create workload-policy tpu7x-2x2x2-policy")
    gke.policies.add("tpu7x-2x2x2-policy")
    scratch.accelci("pool.create", "v7x-16").expect(0)
    gke.pools["tpu-tpu7x-pool"]["placementPolicy"]["tpuTopology"] = "2x2x2"  # As GKE stores it.
    scratch.accelci("pool.create", "v7x-16").expect(0, "exists already")


@pytest.mark.slow
def test_deadlines_and_races(scratch, gke):
    gke.polls = 10**6
    for waiting_for in ("operation-0, is not done", "is PROVISIONING"):
        scratch.accelci("pool.create", "v4-8", "--timeout=1s").expect(3, "after 1 s", waiting_for)
    gke.pools["tpu-v4-pool"]["status"] = "RUNNING"
    gke.on("GET", (200, {}))  # Another run creates it after we have looked.
    scratch.accelci("pool.create", "v4-8").expect(0, "exists already")
    scratch.accelci("pool.list", "--cluster=other").expect(2, "Check --project")


@pytest.mark.slow
def test_without_credentials(scratch, gke):
    scratch.configure(gke.table.replace("http:", "https:"))
    absent = str(scratch.root / "absent.json")
    scratch.accelci("pool.list", GOOGLE_APPLICATION_CREDENTIALS=absent).expect(3, "no Google cred")
