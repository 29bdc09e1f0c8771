import json
import math

import pytest
from google.cloud import container_v1
from hypothesis import given
from hypothesis import strategies as st

from accelci.config.gke import Gke
from accelci.errors import UsageError
from accelci.hardware import catalog
from accelci.pools import planning, slices
from support.gke import objection


def plan(text, place=None, **options):
    return planning.make(planning.PoolRequest(text, **options), place or Gke())


def pool(text, **options):
    return planning.node_pool(plan(text, **options))


@pytest.mark.parametrize(
    ("text", "machine", "nodes", "topology", "label"),
    [
        ("v5p-2x2x2", "ct5p-hightpu-4t", 2, "2x2x2", "tpu-v5p-slice"),
        ("v6e-2x4", "ct6e-standard-4t", 2, "2x4", "tpu-v6e-slice"),
        ("v3-2x2", "ct3-hightpu-4t", 1, None, "tpu-v3-device"),
        ("v5litepod-2x2", "ct5lp-hightpu-4t", 1, None, "tpu-v5-lite-podslice"),
        ("v5p-2x2x4", "ct5p-hightpu-4t", 4, "2x2x4", "tpu-v5p-slice"),
        ("v3-32", "ct3p-hightpu-4t", 4, "4x4", "tpu-v3-slice"),
        ("v4-8", "ct4p-hightpu-4t", 1, None, "tpu-v4-podslice"),
        ("v5e-8", "ct5lp-hightpu-8t", 1, None, "tpu-v5-lite-podslice"),
        ("v7x-2", "tpu7x-standard-1t", 1, None, "tpu7x"),
        ("tpu7-8", "tpu7-standard-4t", 1, None, "tpu7"),
        ("v5p-13824", "ct5p-hightpu-4t", 1728, "12x24x24", "tpu-v5p-slice"),
        ("v5p-17920", "ct5p-hightpu-4t", 2240, "16x20x28", "tpu-v5p-slice"),
        ("v4-8x4x4", "ct4p-hightpu-4t", 32, "8x4x4", "tpu-v4-podslice"),
    ],
)
def test_known_slices(text, machine, nodes, topology, label):
    made = plan(text, machine_type=machine if text == "v6e-2x4" else None)
    body = planning.node_pool(made)
    assert (body["config"]["machineType"], body["initialNodeCount"]) == (machine, nodes)
    assert body.get("placementPolicy") == (
        topology and {"type": "COMPACT", "tpuTopology": topology}
    )
    assert made.node_selector["cloud.google.com/gke-tpu-accelerator"] == label


def test_names_and_readings():
    assert pool("v5p-16")["name"] == "tpu-v5p-pool"
    assert (
        pool("v5p-16") == pool("V5P-2x2x2") == pool("v5p", chips="8") == pool("v5p-8", chips=True)
    )
    assert pool("v5e-16") == pool("v5litepod-4x4")
    assert pool("v7x-16") == pool("tpu7x-2x2x2")
    assert pool("v7x-16")["placementPolicy"] == {"policyName": "tpu7x-2x2x2-policy"}
    assert "8 v5p chips (16 counts TensorCores" in plan("v5p-16").reading
    assert "--machine-type ct6e-standard-4t" in plan("v6e-8").reading


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("v5p-24", {}, r"v5p-16 \(2x2x2\) or v5p-32"),
        ("v5p-2x2x3", {}, "v5p-16"),
        ("v5p-8x4x4", {}, "4x4x8"),
        ("v4-4x2x2", {}, "2x2x4"),
        ("v3-32x64", {}, "v3-2048"),
        ("v6e", {"chips": "2"}, "no v6e slice has 2 chips"),
        ("v5p", {}, "Say how large"),
        ("v5p-8", {"chips": "16"}, "has 4 chips, not 16"),
        ("v2-8", {}, "does not offer"),
        ("v6e-16", {"machine_type": "ct6e-standard-8t"}, "4 hosts of ct6e-standard-4t"),
        ("v5p-16", {"nodes": "4"}, "its 2 hosts"),
        ("v5p-16", {"workload_policy": "p"}, "is for tpu7 and tpu7x"),
        ("v5p-8", {"spot": True, "reservation": "r"}, "one of the two"),
        ("v5p-8", {"max_lifetime": "24"}, "Is a unit missing"),
        ("v5p-8", {"place": Gke(location="us-east5")}, "Give --zone"),
        *(("v5p-8", {"name": n}, "--name") for n in ("BAD_x", "1a", "a-", "a" * 41, "", "a\n")),
    ],
)
def test_what_gke_would_refuse_is_refused_here(text, options, message):
    with pytest.raises(UsageError, match=message):
        plan(text, **options)


def check(made):
    body, chosen = planning.node_pool(made), made.slice
    assert objection(body) is None
    message = container_v1.CreateNodePoolRequest.from_json(json.dumps({"nodePool": body})).node_pool
    assert chosen.hosts * int(message.config.machine_type[-2]) == math.prod(chosen.tpu.topology)
    assert ("placement_policy" in message) == (chosen.hosts > 1)
    assert max(message.initial_node_count, message.autoscaling.max_node_count) == chosen.hosts

    flags = dict(word.partition("=")[::2] for word in planning.gcloud(made) if word[:2] == "--")
    assert flags["--machine-type"] == message.config.machine_type
    assert int(flags["--num-nodes"]) == message.initial_node_count
    assert int(flags.get("--max-nodes", 0)) == message.autoscaling.max_node_count
    assert flags.get("--tpu-topology", "") == message.placement_policy.tpu_topology
    assert flags.get("--placement-policy", "") == message.placement_policy.policy_name
    assert flags.get("--reservation", "") == "".join(message.config.reservation_affinity.values)
    assert flags.get("--max-run-duration") == body["config"].get("maxRunDuration")
    assert flags["--scopes"] == "gke-default"
    assert "https://www.googleapis.com/auth/devstorage.read_only" in message.config.oauth_scopes
    assert ("--spot" in flags) == message.config.spot


EVERY_SLICE = [
    (f"{generation.name}-{catalog.topology_name(topology)}", way.machine_type)
    for generation in catalog.FOR_POOLS.values()
    if generation.name != "v2"
    for topology in catalog.topologies(generation)
    for way in slices.ways(catalog.TpuType(generation, topology)) or [None]
]


def test_every_slice_of_the_catalog_has_a_valid_request():
    for text, machine in EVERY_SLICE:
        check(plan(text, machine_type=machine))


@given(
    st.sampled_from(EVERY_SLICE[:20]) | st.sampled_from(EVERY_SLICE),
    st.sampled_from([{}, {"spot": True}, {"reservation": "kept"}]),
    st.booleans(),
    st.none() | st.from_regex(r"[1-9][mhd]", fullmatch=True),
)
def test_options_keep_it_valid(chosen, capacity, autoscale, lifetime):
    text, machine = chosen
    check(plan(text, machine_type=machine, autoscale=autoscale, max_lifetime=lifetime, **capacity))


@given(st.from_regex(r"(v[2-7][epx]?|tpu7x)?[-_]?[0-9x²]{0,9}", fullmatch=True), st.booleans())
def test_any_type_is_a_valid_plan_or_a_usage_error(text, counts_chips):
    try:
        made = plan(text, chips=counts_chips or None)
    except UsageError:
        return
    check(made)
