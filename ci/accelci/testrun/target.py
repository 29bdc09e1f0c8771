"""What a run will use, and how it is divided between workers."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from accelci import config, log
from accelci.errors import Unavailable, UsageError
from accelci.hardware import catalog, gpu, tpu
from accelci.hardware.machine import Machine
from accelci.records.model import Hardware
from accelci.testrun.options import SuiteOptions

MAX_SIMULATED_DEVICES = 256
_OTHER_SELECTORS = ("TPU_VISIBLE_DEVICES", "TPU_VISIBLE_DEVICE_PATHS")
_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}
_GIB = 2**30

Env = Mapping[str, str]


@dataclass(frozen=True)
class Share:
    """One phase's workers: the variables of each, and the devices that each must see."""

    lanes: tuple[Env, ...]
    devices: int | None


@dataclass(frozen=True)
class Target:
    hardware: Hardware
    single: Share
    multi: Share
    defaults: Env = field(default_factory=dict)  # The user may change these.
    fixed: Env = field(default_factory=dict)
    chips: tuple[tpu.Chip, ...] = ()

    @property
    def backend(self) -> str:
        return "cpu" if self.hardware.simulated else self.hardware.kind


def find(
    project: config.Project,
    accelerator: config.Accelerator,
    options: SuiteOptions,
    env: Env,
) -> Target:
    machine = Machine.detect(project.sysroot)
    if accelerator == "tpu":
        found = tpu.detect(project.sysroot, project.settings.tpu_pci_ids)
        return for_tpu(project, options, env, found, machine)
    if options.simulate is not None or options.tpu is not None:
        raise UsageError(f"--simulate and --tpu are for TPU tests, not for {accelerator} tests.")
    if accelerator == "cuda":
        return for_cuda(project, options, env, gpu.detect(), machine)
    workers = options.workers or machine.cpus
    devices = project.settings.cpu_devices
    return Target(
        Hardware("cpu", os.uname().machine, False, machine.cpus, devices),
        Share(({},) * workers, None),
        Share((_on_cpus({}, devices),), None),
        fixed={"JAX_PLATFORMS": "cpu"},
    )


def for_tpu(
    project: config.Project,
    options: SuiteOptions,
    env: Env,
    found: tpu.Tpu | None,
    machine: Machine,
) -> Target:
    if options.simulate is not None:
        return _simulated(
            project, options, env, catalog.parse(options.simulate, "--simulate"), machine
        )
    required = None if options.tpu is None else catalog.parse(options.tpu, "--tpu")
    if found is None:
        if required or log.ci_provider(env):
            reason = (
                f"--tpu asks for a {required.name}" if required else "CI never simulates unasked"
            )
            raise Unavailable(
                f"No TPU was found on this host, and {reason}. Use a TPU runner, or pass "
                "--simulate TYPE. For a TPU that accelci does not know yet, set tpu-pci-ids."
            )
        usual = catalog.parse(
            project.settings.default_simulation, project.place("default_simulation")
        )
        return _simulated(project, options, env, usual, machine)

    if selectors := [name for name in _OTHER_SELECTORS if env.get(name)]:
        raise UsageError(
            f"{selectors[0]} would override each worker's chip. Use TPU_VISIBLE_CHIPS instead."
        )
    chips = visible_chips(env, len(found.chips), found.name)
    name = catalog.type_name(found.generation, len(chips))
    if required and (required.generation, required.chips) != (found.generation, len(chips)):
        part = f", of which TPU_VISIBLE_CHIPS leaves a {name}" if name != found.name else ""
        raise Unavailable(
            f"--tpu asks for a {required.name}, but this host has a {found.name}{part}. "
            "Check the job's runner."
        )
    per_chip = found.generation.devices_per_chip
    workers = _tpu_workers(project, options, len(chips), name) or len(chips)
    return Target(
        Hardware("tpu", name, False, len(chips), len(chips) * per_chip),
        Share(tuple(_one_chip(chip) for chip in chips[:workers]), per_chip),
        Share((_all_chips(chips, len(found.chips), env),), len(chips) * per_chip),
        defaults={"JAX_PLATFORMS": "tpu,cpu"},
        chips=tuple(found.chips[chip] for chip in chips),
    )


def _simulated(
    project: config.Project,
    options: SuiteOptions,
    env: Env,
    kind: catalog.TpuType,
    machine: Machine,
) -> Target:
    if kind.devices > MAX_SIMULATED_DEVICES:
        raise UsageError(
            f"A {kind.name} has {kind.devices} devices, and at most {MAX_SIMULATED_DEVICES} can be "
            "simulated. Choose a smaller slice of that generation."
        )
    chips = visible_chips(env, kind.chips, f"simulated {kind.name}")
    per_chip = kind.generation.devices_per_chip
    devices = len(chips) * per_chip
    workers = _tpu_workers(project, options, len(chips), kind.name) or machine.cpus

    return Target(
        Hardware("tpu", kind.name, True, len(chips), devices),
        Share(tuple(_on_cpus(_one_chip(chip), per_chip) for chip in chips[:workers]), per_chip),
        Share((_on_cpus(_all_chips(chips, kind.chips, env), devices),), devices),
        fixed={"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"},
    )


def visible_chips(env: Env, count: int, name: str) -> list[int]:
    text = env.get("TPU_VISIBLE_CHIPS", "").strip()
    entries = [entry.strip() for entry in text.split(",")] if text else list(map(str, range(count)))
    if len(set(entries)) < len(entries) or not set(entries) <= set(map(str, range(count))):
        raise UsageError(
            f"TPU_VISIBLE_CHIPS={text} does not fit a {name}. "
            f"List distinct chips from 0 to {count - 1}, or unset it."
        )
    return list(map(int, entries))


def _tpu_workers(
    project: config.Project, options: SuiteOptions, chips: int, name: str
) -> int | None:
    workers = options.workers or project.settings.tpu_workers
    if workers and workers > chips:
        place = "--workers" if options.workers else project.place("tpu_workers")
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


def _on_cpus(lane: Env, count: int) -> Env:
    flag = f"--xla_force_host_platform_device_count={count}"  # An older JAX knows only this.
    return {**lane, "JAX_NUM_CPU_DEVICES": str(count), "XLA_FLAGS": flag}


def for_cuda(
    project: config.Project, options: SuiteOptions, env: Env, found: list[gpu.Gpu], machine: Machine
) -> Target:
    mask, settings = env.get("CUDA_VISIBLE_DEVICES"), project.settings
    gpus = gpu.visible(found, mask)
    if not gpus:
        why = (
            f"CUDA_VISIBLE_DEVICES={mask!r} names none of {len(found)}"
            if found
            else "NVML has none"
        )
        raise Unavailable(f"There is no GPU to test on: {why}.")
    smallest = min(device.memory or machine.memory for device in gpus)
    limits = {
        "GPU memory": len(gpus) * max(1, int(smallest / _GIB / settings.gpu_gib_per_worker)),
        "the CPU count": machine.cpus,
        "host memory": max(1, int(machine.memory / _GIB / settings.host_gib_per_worker)),
    }
    scarcest = min(limits, key=limits.__getitem__)
    workers = options.workers or limits[scarcest]
    if workers > limits[scarcest]:
        raise UsageError(
            f"--workers asks for {workers}, but {scarcest} allows {limits[scarcest]}. Lower it, or "
            "change gpu-gib-per-worker or host-gib-per-worker."
        )
    selectors = [device.selector for device in gpus]
    lanes = ({"CUDA_VISIBLE_DEVICES": selectors[n % len(gpus)]} for n in range(workers))
    # How many MIG instances one process sees depends on the driver.
    together = None if any(device.mig_name for device in gpus) else len(gpus)
    return Target(
        Hardware("cuda", gpus[0].name, False, len(gpus), len(gpus)),
        Share(tuple(lanes), 1),
        Share(({"CUDA_VISIBLE_DEVICES": ",".join(selectors)},), together),
        defaults={"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    )
