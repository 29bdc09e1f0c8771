"""Chips are counted and numbered as libtpu does. e2e/test_libtpu_hosts.py asks the real libtpu."""

import re

import pytest

from support import sysfs
from support.tpu_hosts import HOSTS, planned


@pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)
def test_each_worker_gets_the_number_that_libtpu_has_for_its_chip(tmp_path, host):
    sysfs.add_tpu(tmp_path, host.generation, host.chips, **host.layout)
    plan = planned(tmp_path, host.env)
    single, multi = plan.phases
    assert plan.target.hardware.chips == len(host.nodes)
    assert [int(re.search(r"\d+$", nodes[0])[0]) for nodes in single.chip_nodes] == host.nodes
    numbers = host.env.get("TPU_VISIBLE_CHIPS", "0,1,2,3").split(",")[: len(host.nodes)]
    assert [lane["TPU_VISIBLE_CHIPS"] for lane in single.lanes] == numbers
    for lane in single.lanes:  # libtpu reads these before GKE's *_HOST_BOUNDS.
        assert lane["TPU_CHIPS_PER_PROCESS_BOUNDS"] == lane["TPU_PROCESS_BOUNDS"] == "1,1,1"
    (together,) = (plan.env | lane for lane in multi.lanes)
    assert together.get("TPU_VISIBLE_CHIPS", "0,1,2,3").split(",") == numbers
    assert together.get("TPU_WORKER_HOSTNAMES", "localhost") == "localhost"  # No peer to wait for.
    assert "TPU_VISIBLE_DEVICES" not in together
