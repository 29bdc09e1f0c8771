"""TPUs, real or simulated, with one test worker on each chip."""

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from accelci.accelerators.cpu import with_cpu_devices
from accelci.accelerators.interface import (
    Accelerator,
    Env,
    Hardware,
    HardwareRequest,
    Inventory,
    JaxPackages,
    PhaseDevices,
    Target,
)
from accelci.errors import Unavailable, UsageError

if TYPE_CHECKING:
    from accelci.hardware.catalog import TpuType
    from accelci.hardware.tpu import Tpu

MAX_SIMULATED_DEVICES = 256


class TpuSettings(Protocol):
    default_simulation: str
    tpu_workers: int | None
    tpu_pci_ids: Mapping[str, str]
    chip_wait: float


def _settings(request: HardwareRequest) -> TpuSettings:
    settings: TpuSettings = request.settings
    return settings


class TpuAccelerator(Accelerator):
    name = "tpu"
    unit = "chips"
    jax_platforms = "tpu,cpu"
    visibility_variable = "TPU_VISIBLE_CHIPS"
    package_prefix = "libtpu"
    usual_extras = ("tpu",)
    runtime = "libtpu"
    has_types = True
    has_hosted_runners = True
    lanes_label = "Chips"

    def target(self, request: HardwareRequest) -> Target:
        from accelci.hardware import catalog, tpu

        if request.simulate is not None:
            return self._simulated(request, catalog.parse(request.simulate, "--simulate"))
        named = request.required_type
        required = None if named is None else catalog.parse(named, "--tpu")
        if found := tpu.detect(request.sysroot, _settings(request).tpu_pci_ids):
            return self._real(request, found, required)
        if required or request.is_ci:
            why = (
                f"--tpu asks for a {required.name}"
                if required
                else "CI does not fall back to a simulation"
            )
            raise Unavailable(
                f"No TPU was found on this host, and {why}. Use a TPU runner, or pass "
                "--simulate TYPE. For a TPU that accelci does not know yet, set tpu-pci-ids."
            )
        usual, place = _settings(request).default_simulation, request.place("default_simulation")
        return self._simulated(request, catalog.parse(usual, place))

    def _real(self, request: HardwareRequest, found: "Tpu", required: "TpuType | None") -> Target:
        from accelci.hardware import catalog, claim, confinement

        _refuse_other_selectors(request.env)
        chips = confinement.visible_chips(request.env, len(found.chips), found.name)
        name = catalog.type_name(found.generation, len(chips))
        is_slice_host = found.chips_on_bus == catalog.CHIPS_PER_SLICE_HOST
        hosts = confinement.hosts_in_slice(request.env) if is_slice_host else 1
        if required and (required.generation, required.chips) != (found.generation, len(chips)):
            raise _mismatch(required, found, name, hosts)
        per_chip = found.generation.devices_per_chip
        devices = len(chips) * per_chip
        workers = _workers(request, len(chips), name) or len(chips)
        alone = {} if hosts == 1 else confinement.WITHOUT_PEERS
        lanes = tuple({**confinement.to_chips([chip]), **alone} for chip in chips[:workers])
        is_whole_tpu = len(chips) == found.chips_on_bus and hosts == 1
        together = {**_all_chips(chips, is_whole_tpu, request.env), **alone}
        nodes = tuple(tuple(map(os.path.realpath, found.chips[chip].nodes)) for chip in chips)
        return Target(
            Hardware(self.name, name, False, len(chips), devices),
            backend="tpu",
            single=PhaseDevices(lanes, per_chip, nodes),
            multi=PhaseDevices((together,), devices, (tuple(itertools.chain(*nodes)),)),
            defaults={"JAX_PLATFORMS": self.jax_platforms},
            claim=functools.partial(
                claim.chips,
                [found.chips[chip] for chip in chips],
                _settings(request).chip_wait,
                # On a part of the host's chips, libtpu does not take its lock.
                needs_libtpu_lock=len(chips) == found.chips_on_bus,
            ),
            notes=tuple(filter(None, [found.missing_nodes, _slice_note(hosts)])),
        )

    def _simulated(self, request: HardwareRequest, kind: "TpuType") -> Target:
        from accelci.hardware import confinement

        refuse_too_many_devices(kind)
        chips = confinement.visible_chips(request.env, kind.chips, f"simulated {kind.name}")
        per_chip = kind.generation.devices_per_chip
        devices = len(chips) * per_chip
        workers = _workers(request, len(chips), kind.name) or request.machine.cpus
        lanes = tuple(
            with_cpu_devices(confinement.to_chips([c]), per_chip) for c in chips[:workers]
        )
        together = with_cpu_devices(
            _all_chips(chips, len(chips) == kind.chips, request.env), devices
        )
        return Target(
            Hardware(self.name, kind.name, True, len(chips), devices),
            backend="cpu",
            single=PhaseDevices(lanes, per_chip),
            multi=PhaseDevices((together,), devices),
            fixed={"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"},
        )

    def inventory(self, request: HardwareRequest) -> Inventory:
        from accelci.hardware import confinement, tpu

        try:
            found = tpu.detect(request.sysroot, _settings(request).tpu_pci_ids)
        except Unavailable as error:
            return Inventory(notes=[str(error)])
        if found is None:
            return Inventory(notes=["No TPU was found."])
        nodes = (node for chip in found.chips for node in chip.nodes)
        denied = [f"{n} cannot be opened." for n in nodes if not os.access(n, os.R_OK | os.W_OK)]
        in_slice = _slice_note(confinement.hosts_in_slice(request.env) or 1)
        return Inventory(
            generation=found.generation.name,
            type=found.name,
            chips=len(found.chips),
            devices=len(found.chips) * found.generation.devices_per_chip,
            holders=tpu.holders(found.chips),
            notes=list(filter(None, [found.missing_nodes, in_slice, tpu.lock_holder(), *denied])),
        )

    def jax_packages(self, platform: str, cuda_version: int) -> JaxPackages:
        has_wheels = platform == "linux-x86_64"
        return JaxPackages("tpu", runtimes=("libtpu",)) if has_wheels else JaxPackages()

    def describe(self, hardware: Hardware) -> str:
        if hardware.simulated:
            return f"SIMULATED TPU {hardware.type}: {hardware.devices} CPU devices, no TPU is used"
        return super().describe(hardware)

    def lane_names(self, hardware: Hardware, lanes: Sequence[Env]) -> list[str]:
        chips = [f"chip {lane.get('TPU_VISIBLE_CHIPS', 0)}" for lane in lanes]
        return chips + ["other chip"] * (hardware.chips - len(chips))


def refuse_too_many_devices(kind: "TpuType") -> None:
    if kind.devices > MAX_SIMULATED_DEVICES:
        raise UsageError(
            f"A {kind.name} has {kind.devices} devices, and at most {MAX_SIMULATED_DEVICES} "
            "can be simulated. Choose a smaller slice of that generation."
        )


def _refuse_other_selectors(env: Env) -> None:
    if env.get("TPU_VISIBLE_DEVICE_PATHS"):
        raise UsageError(
            "TPU_VISIBLE_DEVICE_PATHS would override each worker's chip. "
            "Use TPU_VISIBLE_CHIPS instead."
        )
    if env.get("TPU_VISIBLE_DEVICES") and not env.get("TPU_VISIBLE_CHIPS"):
        raise UsageError(
            "Each worker's TPU_VISIBLE_CHIPS would override TPU_VISIBLE_DEVICES, and take other "
            "chips than it names. Use TPU_VISIBLE_CHIPS instead."
        )


def _slice_note(hosts: int | None) -> str | None:
    if hosts == 1:
        return None
    why = f"It is one of {hosts} in its slice" if hosts else "It may be part of a larger slice"
    return f"Tests use this host alone. {why}, and a `nodes` session runs over all hosts."


def _mismatch(required: "TpuType", found: "Tpu", visible: str, hosts: int | None) -> Unavailable:
    asks = f"--tpu asks for a {required.name}"
    is_this_slice = hosts is not None and hosts > 1 and required.chips == hosts * 4
    has_several_hosts = required.fewest_hosts > 1 or is_this_slice
    if required.generation == found.generation and has_several_hosts:
        return Unavailable(
            f"{asks}, which has several hosts, but tests run on one. Pass --tpu {visible} to test "
            "this host. To use all hosts, configure a cluster with a `jax` step, and run "
            "`accelci nodes.run`."
        )
    part = f", of which TPU_VISIBLE_CHIPS leaves a {visible}" if visible != found.name else ""
    remedy = found.missing_nodes or "Check the job's runner."
    return Unavailable(f"{asks}, but this host has a {found.name}{part}. {remedy}")


def _workers(request: HardwareRequest, chips: int, name: str) -> int | None:
    workers = request.workers or _settings(request).tpu_workers
    if workers and workers > chips:
        place = "--workers" if request.workers else request.place("tpu_workers")
        raise UsageError(
            f"{place} asks for {workers} workers, but only {chips} chips are available on this "
            f"{name}. It counts chips, not TensorCores; lower it or leave it out."
        )
    return workers


def _all_chips(chips: list[int], is_whole_tpu: bool, env: Env) -> Env:
    """Return phase two's variables, or refuse a set of chips that libtpu would refuse."""
    from accelci.hardware import confinement

    bounds = env.get(confinement.BOUNDS, "").strip()
    if bounds and confinement.volume(bounds) != len(chips):
        raise UsageError(
            f"{confinement.BOUNDS}={bounds} does not fit the {len(chips)} visible chips, so libtpu "
            "would refuse to start. Unset it, and accelci chooses the bounds."
        )
    if is_whole_tpu:
        return {}
    if not bounds and not confinement.can_be_confined(len(chips)):
        raise UsageError(
            f"libtpu does not take {len(chips)} of a host's chips, since no topology has that "
            "many. Choose 1, 2 or 4 of them with TPU_VISIBLE_CHIPS."
        )
    return confinement.to_chips(chips, bounds)
