"""Decide whether phase two of a simulated slice runs in one process, or in one for each host."""

from typing import NamedTuple

from accelci import config
from accelci.accelerators.cpu import with_cpu_devices
from accelci.accelerators.interface import Env, PhaseDevices, Target
from accelci.errors import Unavailable, UsageError
from accelci.hardware import catalog
from accelci.hardware.confinement import Box, ProcessGrid
from accelci.hardware.machine import Machine
from accelci.testrun.options import RunOptions

_BYTES_FOR_A_HOST = 2**30  # JAX and pytest take about half, before any test's arrays.


class HostPlan(NamedTuple):
    devices: PhaseDevices  # What each process of phase two has.
    processes: int = 1
    chips: Box | None = None  # The shape of each host's chips, if there are several.
    note: str | None = None  # Printed before the run.


def plan(
    project: config.Project, target: Target, options: RunOptions, env: Env, only_lists: bool
) -> HostPlan:
    hardware, alone = target.hardware, HostPlan(target.multi)
    if not hardware.simulated:
        if options.multi_host:
            raise UsageError(
                "--multi-host is for a simulated TPU. Add --simulate TYPE to `test.tpu`. To test "
                "on all hosts of a real slice, configure a cluster with a `jax` step."
            )
        return alone
    tpu = catalog.parse(hardware.type, "--simulate")
    count, is_wanted = tpu.fewest_hosts, options.multi_host or project.settings.multi_host
    if count == 1:
        note = (
            f"A {tpu.name} is one host, so --multi-host changes nothing. "
            f"A {_smallest_slice(tpu.generation).name} has several."
        )
        return alone._replace(note=note if options.multi_host else None)
    if not is_wanted:
        return alone._replace(
            note=f"A {tpu.name} has {count} hosts, but this run is a single process. "
            "Pass --multi-host for a process on each."
        )
    if hardware.chips < tpu.chips:
        raise UsageError(
            f"--multi-host needs all {tpu.chips} chips of a {tpu.name}. Unset TPU_VISIBLE_CHIPS."
        )
    _require_memory(tpu, Machine.detect(project.sysroot))
    if only_lists:
        return alone
    devices = tpu.devices // count
    grid = ProcessGrid.over(tpu, ["localhost"] * count, 1, "--multi-host")
    note = (
        f"The multi-device tests run on {count} hosts: a process with {devices} devices for each."
    )
    # A restarted host must collect its tests in the same order. Each host adds its number to the
    # seed.
    seed = {} if "PYTHONHASHSEED" in env else {"PYTHONHASHSEED": "1"}
    return HostPlan(
        PhaseDevices((with_cpu_devices(seed, devices),), devices), count, grid.box, note
    )


def _slices(generation: catalog.Generation) -> list[catalog.TpuType]:
    every = (catalog.TpuType(generation, t) for t in catalog.usual_topologies(generation).values())
    return sorted((tpu for tpu in every if tpu.fewest_hosts > 1), key=lambda tpu: tpu.chips)


def _smallest_slice(generation: catalog.Generation) -> catalog.TpuType:
    return _slices(generation)[0]


def _require_memory(tpu: catalog.TpuType, machine: Machine) -> None:
    room = machine.memory // _BYTES_FOR_A_HOST
    if tpu.fewest_hosts <= room:
        return
    fitting = [each for each in _slices(tpu.generation) if each.fewest_hosts <= room]
    smaller = f"Simulate a {fitting[-1].name}" if fitting else "Use a larger machine"
    raise Unavailable(
        f"--multi-host: the {tpu.fewest_hosts} hosts of a {tpu.name} need 1 GiB each, and this "
        f"machine has {machine.memory / 2**30:.1f} GiB. {smaller}, or do without --multi-host."
    )
