"""On each kind of host, the real libtpu takes the chips that accelci planned."""

import pytest

from accelci.errors import UsageError
from accelci.hardware import catalog, confinement
from support import libtpu_host, real, sysfs
from support.tpu_hosts import GKE_SLICE, HOSTS, planned

pytestmark = pytest.mark.libtpu


@pytest.fixture
def python(request, host):
    if host.generation in (
        "v2",
        "v3",
    ):  # The newest libtpu compiles for these, but cannot run them.
        real.need_x86_linux()
        return real.venv("jax-0.6.2", real.python("3.10"), "jax[tpu]==0.6.2")
    return request.getfixturevalue("newest_libtpu_python")


@pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)
def test_each_worker_and_phase_two_get_their_chips(tmp_path, python, host):
    generation, chips, layout, env, _ = host
    sysfs.add_tpu(tmp_path, generation, chips, **layout)
    plan = planned(tmp_path, env)
    lanes = [lane for phase in plan.phases for lane in phase.lanes]
    starts = libtpu_host.start(python, tmp_path, plan.env, lanes)
    # A v7x chip has two PCI functions, and libtpu gives up at the first.
    claimed = plan.target.claim.args[0]
    nodes = [str(chip.nodes[0].relative_to(tmp_path)) for chip in claimed]
    assert [start.opened for start in starts[:-1]] == [{node} for node in nodes]
    if generation in (
        "v2",
        "v3",
    ):  # libtpu opens these chips one by one, and gives up at the first.
        assert starts[-1].opened == {nodes[0]}
        assert starts[-1].flag("hal_included_devs") is None
    else:
        assert starts[-1].opened == set(nodes)
    for start in starts:
        assert start.flag("host_bounds") in (None, "1,1,1")
        assert start.flag("slice_builder_worker_addresses") in (None, "localhost:8471")
        assert start.flag("wrap") in (None, "false,false,false")


def test_what_accelci_refuses_or_changes_does_not_work(tmp_path, newest_libtpu_python):
    sysfs.add_tpu(tmp_path, "v5e", 4)
    three = {"TPU_VISIBLE_CHIPS": "0,1,2"}
    with pytest.raises(UsageError, match="does not take 3"):
        planned(tmp_path, three)
    subset, in_slice = libtpu_host.start(newest_libtpu_python, tmp_path, {}, [three, GKE_SLICE])
    assert subset.refused_the_count
    assert in_slice.flag("slice_builder_worker_addresses").count(",") == 3


@pytest.mark.parametrize(("name", "processes"), [("v5e-8", 2), ("v6e-8", 4)])
def test_the_processes_of_a_jax_step_share_a_host(tmp_path, newest_libtpu_python, name, processes):
    sysfs.add_tpu(tmp_path, name.partition("-")[0], 8)
    grid = confinement.ProcessGrid.over(catalog.parse(name, ""), ["10.0.0.1"], processes, "")
    lanes = list(map(grid.variables, range(processes)))
    starts = libtpu_host.start(newest_libtpu_python, tmp_path, {}, lanes)
    every = [f"dev/vfio/{chip}" for chip in range(8)]
    assert [node for start in starts for node in sorted(start.opened)] == every
    for start in starts:
        assert confinement.volume(start.flag("host_bounds")) == processes
        own = f"localhost:{start.flag('slice_builder_worker_port')}"
        assert start.flag("slice_builder_worker_addresses").split(",")[starts.index(start)] == own
