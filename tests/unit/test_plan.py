import functools
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci import config, selection
from accelci.accelerators import TPU
from accelci.commands import declaration, parsing
from accelci.errors import Unavailable, UsageError
from accelci.hardware import catalog
from accelci.hardware.machine import Machine
from accelci.testrun import hardware, planning
from accelci.testrun.options import RunOptions
from support import sysfs

MACHINE = Machine(cpus=2, memory=2**34)


@functools.cache
def sysroot_with(name):
    folder = tempfile.TemporaryDirectory()
    if name:
        kind = catalog.parse(name, "test")
        sysfs.add_tpu(Path(folder.name), kind.generation.name, kind.chips)
    return folder


def make(found=None, env=None, flavor=None, settings=None, **options):
    options, env = RunOptions(**options), env or {}
    sysroot = sysroot_with(found).name
    project = config.Project(Path(), config.Settings(sysroot=sysroot, **settings or {}), {})
    target = TPU.target(hardware.request(project, options, env)._replace(machine=MACHINE))
    return planning.make(project, flavor, target, options, Path("/venv/bin/python"), env)


def chips_of(phase):
    return [lane.get("TPU_VISIBLE_CHIPS") for lane in phase.lanes]


def test_one_worker_a_chip_then_one_process_over_all():
    made = make("v7x-8", {"TPU_WORKER_HOSTNAMES": "localhost"})
    single, multi = made.phases
    assert (chips_of(single), single.devices) == (["0", "1", "2", "3"], 2)
    assert (multi.lanes, multi.devices) == (({"JAX_PLATFORMS": "tpu,cpu"},), 8)
    assert single.env == multi.env == {"JAX_PLATFORMS": "cpu"}
    assert {"--tb=short", "--maxfail=20"} < set(single.argv())
    assert made.env["JAX_SKIP_SLOW_TESTS"] == "true"


@pytest.mark.parametrize(
    ("env", "why"), [({"TPU_WORKER_HOSTNAMES": "a,b,c,d"}, "one of 4"), ({}, "may be part")]
)
def test_one_host_of_a_slice_is_used_alone(env, why):
    made = make("v5e-4", env | {"MEGASCALE_NUM_SLICES": "2"})
    (note,) = made.target.notes
    assert "this host alone" in note
    assert why in note
    assert "MEGASCALE_NUM_SLICES" not in made.env
    for lane in (lane for phase in made.phases for lane in phase.lanes):
        assert (lane["TPU_PROCESS_BOUNDS"], lane["TPU_WORKER_HOSTNAMES"]) == ("1,1,1", "localhost")


@given(
    st.sampled_from([1, 2, 4, 8]).flatmap(
        lambda size: st.lists(st.integers(0, 7), min_size=size, max_size=size, unique=True)
    ),
    st.integers(1, 8),
)
def test_workers_get_distinct_chips_from_the_inherited_ones(visible, workers):
    env, workers = {"TPU_VISIBLE_CHIPS": ",".join(map(str, visible))}, min(workers, len(visible))
    single, multi = make("v5e-8", env, workers=workers).phases
    assert chips_of(single) == [str(chip) for chip in visible[:workers]]
    assert (env | multi.lanes[0])["TPU_VISIBLE_CHIPS"] == env["TPU_VISIBLE_CHIPS"]
    assert multi.devices == len(visible)


def test_a_simulation_has_no_more_workers_than_cpus_unless_asked():
    assert chips_of(make().phases[0]) == ["0", "1"]
    assert len(make(workers=8).phases[0].lanes) == 8
    assert make().target.hardware.type == "v5e-8"


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"env": {"CI": "true"}}, Unavailable, "No TPU"),
        ({"env": {"GITHUB_ACTIONS": "true"}}, Unavailable, "No TPU"),
        ({"env": {"TF_BUILD": "True"}}, Unavailable, "No TPU"),
        ({"tpu": "v4-8"}, Unavailable, "No TPU"),
        ({"found": "v4-8", "tpu": "v5e-8"}, Unavailable, "this host has a v4-8"),
        ({"found": "v5e-4", "tpu": "v5e-8"}, Unavailable, "this host has a v5e-4"),
        ({"found": "v4-8", "workers": 8}, UsageError, "only 4 chips"),
        ({"found": "v4-8", "settings": {"tpu_workers": 5}}, UsageError, "only 4 chips"),
        ({"found": "v4-8", "env": {"TPU_VISIBLE_CHIPS": "3,4"}}, UsageError, "from 0 to 3"),
        ({"found": "v4-8", "env": {"TPU_VISIBLE_DEVICES": "0"}}, UsageError, "would override"),
        ({"found": "v5e-4", "tpu": "v5e-16"}, Unavailable, "several hosts.*nodes.run"),
        ({"found": "v4-8", "env": {"TPU_VISIBLE_CHIPS": "0,1,2"}}, UsageError, "1, 2 or 4"),
        ({"env": {"TPU_VISIBLE_CHIPS": "0,1,2"}}, UsageError, "1, 2 or 4"),
        ({"found": "v4-8", "env": {"TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1"}}, UsageError, "fit"),
        ({"tpu": "v4-8", "simulate": "v4-8"}, UsageError, "Give one"),
        ({"pytest_args": ("-n", "4")}, UsageError, "--workers 4"),
        ({"settings": {"test_paths": ("nowhere",)}}, UsageError, "nothing matches"),
    ],
)
def test_refusals(given, error, message):
    with pytest.raises(error, match=message):
        make(**given)


def test_ci_simulates_when_told_to():
    assert make(env={"CI": "true"}, simulate="v4-8").target.hardware.simulated


def test_xla_flags_are_added_to():
    flavor = config.Flavor(env={"XLA_FLAGS": "--c"})
    made = make(env={"XLA_FLAGS": "--a"}, settings={"env": {"XLA_FLAGS": "--b"}}, flavor=flavor)
    flags = made.phases[1].lanes[0]["XLA_FLAGS"]
    assert flags == "--a --b --c --xla_force_host_platform_device_count=8"


@pytest.mark.parametrize(("libtpu", "expected"), [("oldest", "true"), ("matching", None)])
def test_pjrt_compatibility_is_never_false(libtpu, expected):
    inherited = {"ENABLE_PJRT_COMPATIBILITY": "false", "TPU_LIBRARY_PATH": "/parent/libtpu.so"}
    env = make("v4-8", inherited, config.Flavor(libtpu=libtpu)).env
    assert env.get("ENABLE_PJRT_COMPATIBILITY") == expected
    assert "TPU_LIBRARY_PATH" not in env


class TwoOptions(declaration.DryRunOption):
    tpu = declaration.value("")


@given(
    st.lists(st.text().filter(lambda arg: not arg.startswith(("--tpu", "--dry")) and arg != "--"))
)
def test_other_arguments_reach_pytest_unchanged(args):
    options = parsing.from_session(TwoOptions, ["--tpu", "v4-8", *args, "--dry-run"])
    assert (options.given, options.rest) == ({"tpu": "v4-8", "dry_run": True}, args)


def test_a_runner_and_a_flavor_narrow_their_suites_tests(scratch):
    scratch.configure("""
        pytest-args = ["-m", "not long"]
        suites.long.pytest-args = ["-m", "long", "-kmodel"]
        flavors.f.pytest-args = ["-k", "not pallas"]
        runners = [{ accelerator = "cpu", runs-on = "x", pytest-args = ["-m", "not slow"] }]
    """)
    result = scratch.session("cpu_tests-f", "--dry-run", ACCELCI_JOB="cpu_tests-f-long")
    result.expect(0, "-m '(long) and (not slow)'", "-k '(model) and (not pallas)'")


@pytest.mark.parametrize("later", [["-k", "b"], ["-kb"], ["-k=b"], ["-xk", "b"], ["-vxkb"]])
def test_a_later_choice_of_tests_narrows_the_earlier_however_it_is_typed(later):
    assert selection.narrowed(["-k", "a"], later)[-2:] == ("-k", "(a) and (b)")
