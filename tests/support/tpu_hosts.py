"""Kinds of TPU host, each with the device nodes that libtpu was seen to take for its chips."""

from pathlib import Path
from typing import NamedTuple

from accelci import config
from accelci.accelerators import TPU
from accelci.testrun import hardware, planning
from accelci.testrun.options import RunOptions

GKE_HOST = {
    "TPU_SKIP_MDS_QUERY": "true",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_TOPOLOGY": "2x2",
    "TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1",
    "TPU_HOST_BOUNDS": "1,1,1",
    "TPU_WORKER_ID": "0",
    "TPU_WORKER_HOSTNAMES": "localhost",
}
GKE_SLICE = GKE_HOST | {
    "TPU_ACCELERATOR_TYPE": "v5litepod-16",
    "TPU_TOPOLOGY": "4x4",
    "TPU_TOPOLOGY_WRAP": "true,true,true",
    "TPU_HOST_BOUNDS": "2,2,1",
    "TPU_WORKER_ID": "2",
    "TPU_WORKER_HOSTNAMES": "w0,w1,w2,w3",
}
ACCEL = {"numbers": [7, 8, 3, 5]}


class Host(NamedTuple):
    generation: str
    chips: int
    layout: dict  # For `sysfs.add_tpu`.
    env: dict
    nodes: list  # The number of the node that each worker opens first.


HOSTS = {
    "v2": Host("v2", 4, ACCEL, {}, [3, 5, 7, 8]),
    "v3": Host("v3", 4, ACCEL, {}, [3, 5, 7, 8]),
    "v4": Host("v4", 4, ACCEL, {}, [3, 5, 7, 8]),
    "v5p, groups against the PCI order": Host(
        "v5p", 4, {"numbers": [2, 3, 0, 1]}, {}, [0, 1, 2, 3]
    ),
    "v6e, groups that sort as text": Host(
        "v6e", 4, {"numbers": [8, 9, 10, 11]}, {}, [10, 11, 8, 9]
    ),
    "v7x": Host("v7x", 4, {"numbers": [14, 15, 8, 9, 10, 11, 12, 13]}, {}, [14, 8, 10, 12]),
    "v5e on GKE": Host("v5e", 4, {}, GKE_HOST, [0, 1, 2, 3]),
    "two of four chips in /dev": Host("v5e", 4, {"reachable": [2, 3]}, GKE_HOST, [2, 3]),
    "one host of a slice": Host("v5e", 4, {}, GKE_SLICE, [0, 1, 2, 3]),
    "both selectors": Host(
        "v5e", 8, {}, {"TPU_VISIBLE_CHIPS": "6,7", "TPU_VISIBLE_DEVICES": "0"}, [6, 7]
    ),
}


def planned(root, env):
    project, options = config.Project(root, config.Settings(sysroot="."), {}), RunOptions()
    target = hardware.find(project, TPU, options, env)
    return planning.make(project, None, target, options, Path("/venv/bin/python"), env)
