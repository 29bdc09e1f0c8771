"""This module runs tests on TPU chips, one worker on each, or on a simulation of them."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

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
_OTHER_SELECTORS = ("TPU_VISIBLE_DEVICES", "TPU_VISIBLE_DEVICE_PATHS")
_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}


class TpuAccelerator(Accelerator):
    name = "tpu"
    unit = "chips"
    jax_platforms = "tpu,cpu"
    visibility_variable = "TPU_VISIBLE_CHIPS"
    package_prefix = "libtpu"
    uses_libtpu = True
    has_types = True
    has_hosted_runners = True
    lanes_are = "Chips"
    processes_can_share_a_host = False

    def target(self, request: HardwareRequest) -> Target:
        from accelci.hardware import catalog, tpu

        found = tpu.detect(request.sysroot, request.tpu_pci_ids)
        if request.simulate is not None:
            return self._simulated(request, catalog.parse(request.simulate, "--simulate"))
        required = None if request.tpu is None else catalog.parse(request.tpu, "--tpu")
        if found:
            return self._real(request, found, required)
        if required or request.is_ci:
            why = f"--tpu asks for a {required.name}" if required else "CI never simulates unasked"
            raise Unavailable(
                f"No TPU was found on this host, and {why}. Use a TPU runner, or pass "
                "--simulate TYPE. For a TPU that accelci does not know yet, set tpu-pci-ids."
            )
        usual = catalog.parse(request.default_simulation, request.place("default_simulation"))
        return self._simulated(request, usual)

    def _real(self, request: HardwareRequest, found: "Tpu", required: "TpuType | None") -> Target:
        from accelci.hardware import catalog

        if selectors := [name for name in _OTHER_SELECTORS if request.env.get(name)]:
            raise UsageError(
                f"{selectors[0]} would override each worker's chip. Use TPU_VISIBLE_CHIPS instead."
            )
        chips = _visible_chips(request.env, len(found.chips), found.name)
        name = catalog.type_name(found.generation, len(chips))
        if required and (required.generation, required.chips) != (found.generation, len(chips)):
            part = f", of which TPU_VISIBLE_CHIPS leaves a {name}" if name != found.name else ""
            raise Unavailable(
                f"--tpu asks for a {required.name}, but this host has a {found.name}{part}. "
                "Check the job's runner."
            )
        per_chip = found.generation.devices_per_chip
        devices = len(chips) * per_chip
        workers = _workers(request, len(chips), name) or len(chips)
        return Target(
            Hardware(self.name, name, False, len(chips), devices),
            backend="tpu",
            single=PhaseDevices(tuple(map(_one_chip, chips[:workers])), per_chip),
            multi=PhaseDevices((_all_chips(chips, len(found.chips), request.env),), devices),
            defaults={"JAX_PLATFORMS": self.jax_platforms},
            chips=tuple(found.chips[chip] for chip in chips),
        )

    def _simulated(self, request: HardwareRequest, kind: "TpuType") -> Target:
        if kind.devices > MAX_SIMULATED_DEVICES:
            raise UsageError(
                f"A {kind.name} has {kind.devices} devices, and at most {MAX_SIMULATED_DEVICES} "
                "can be simulated. Choose a smaller slice of that generation."
            )
        chips = _visible_chips(request.env, kind.chips, f"simulated {kind.name}")
        per_chip = kind.generation.devices_per_chip
        devices = len(chips) * per_chip
        workers = _workers(request, len(chips), kind.name) or request.machine.cpus
        lanes = tuple(with_cpu_devices(_one_chip(chip), per_chip) for chip in chips[:workers])
        together = with_cpu_devices(_all_chips(chips, kind.chips, request.env), devices)
        return Target(
            Hardware(self.name, kind.name, True, len(chips), devices),
            backend="cpu",
            single=PhaseDevices(lanes, per_chip),
            multi=PhaseDevices((together,), devices),
            fixed={"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"},
        )

    def inventory(self, request: HardwareRequest) -> Inventory:
        from accelci.hardware import tpu

        found = tpu.detect(request.sysroot, request.tpu_pci_ids)
        if found is None:
            return Inventory(notes=["No TPU was found."])
        nodes = [node for chip in found.chips for node in chip.nodes]
        return Inventory(
            generation=found.generation.name,
            type=found.name,
            chips=len(found.chips),
            devices=len(found.chips) * found.generation.devices_per_chip,
            holders=tpu.holders(found.chips),
            notes=[f"{n} cannot be opened." for n in nodes if not os.access(n, os.R_OK | os.W_OK)],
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


def _visible_chips(env: Env, count: int, name: str) -> list[int]:
    text = env.get("TPU_VISIBLE_CHIPS", "").strip()
    entries = [entry.strip() for entry in text.split(",")] if text else list(map(str, range(count)))
    if len(set(entries)) < len(entries) or not set(entries) <= set(map(str, range(count))):
        raise UsageError(
            f"TPU_VISIBLE_CHIPS={text} does not fit a {name}. "
            f"List distinct chips from 0 to {count - 1}, or unset it."
        )
    return list(map(int, entries))


def _workers(request: HardwareRequest, chips: int, name: str) -> int | None:
    workers = request.workers or request.tpu_workers
    if workers and workers > chips:
        place = "--workers" if request.workers else request.place("tpu_workers")
        raise UsageError(
            f"{place} asks for {workers} workers, but only {chips} chips are available on this "
            f"{name}. It counts chips, not TensorCores; lower it or leave it out."
        )
    return workers


def _one_chip(chip: int) -> Env:
    return {
        "TPU_VISIBLE_CHIPS": str(chip),
        "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "true",
    }


def _all_chips(chips: list[int], on_host: int, env: Env) -> Env:
    if len(chips) == on_host or len(chips) not in _BOUNDS or "TPU_CHIPS_PER_PROCESS_BOUNDS" in env:
        return {}
    part = {"TPU_VISIBLE_CHIPS": ",".join(map(str, chips))}
    return {**_one_chip(chips[0]), **part, "TPU_CHIPS_PER_PROCESS_BOUNDS": _BOUNDS[len(chips)]}
