"""NVIDIA GPUs, with several test workers on each."""

from typing import Protocol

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

_GIB = 2**30


class CudaSettings(Protocol):
    gpu_gib_per_worker: float
    host_gib_per_worker: float


class CudaAccelerator(Accelerator):
    name = "cuda"
    unit = "GPUs"
    jax_platforms = "cuda,cpu"
    visibility_variable = "CUDA_VISIBLE_DEVICES"
    package_prefix = "jax-cuda"
    usual_extras = ("cuda13", "cuda", "gpu", "cuda12")

    def target(self, request: HardwareRequest) -> Target:
        from accelci.hardware import gpu

        found, mask = gpu.detect(), request.env.get("CUDA_VISIBLE_DEVICES")
        gpus = gpu.visible(found, mask)
        if not gpus:
            masked = f"CUDA_VISIBLE_DEVICES={mask!r} names none of {len(found)}"
            raise Unavailable(
                f"There is no GPU to test on: {masked if found else 'NVML has none'}."
            )
        smallest = min(device.memory or request.machine.memory for device in gpus)
        workers = _workers(request, len(gpus), smallest)
        selectors = [device.selector for device in gpus]
        lanes = ({"CUDA_VISIBLE_DEVICES": selectors[n % len(gpus)]} for n in range(workers))
        # How many MIG instances one process sees depends on the driver.
        together = None if any(device.mig_name for device in gpus) else len(gpus)
        return Target(
            Hardware(self.name, gpus[0].name, False, len(gpus), len(gpus)),
            backend="cuda",
            single=PhaseDevices(tuple(lanes), 1),
            multi=PhaseDevices(({"CUDA_VISIBLE_DEVICES": ",".join(selectors)},), together),
            defaults={
                "JAX_PLATFORMS": self.jax_platforms,
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            },
            controller={"CUDA_VISIBLE_DEVICES": ""},
        )

    def inventory(self, request: HardwareRequest) -> Inventory:
        from accelci.hardware import gpu

        try:
            gpus = gpu.detect()
        except Unavailable as error:
            return Inventory(notes=[str(error)])
        notes = [f"GPU {g.index}: {g.name}, {g.memory >> 20} MiB, {g.uuid}" for g in gpus]
        model = gpus[0].name if gpus else None
        return Inventory(model, model, len(gpus), len(gpus), notes=notes)

    def jax_packages(self, platform: str, cuda_version: int) -> JaxPackages:
        plugin, pjrt = f"jax-cuda{cuda_version}-plugin", f"jax-cuda{cuda_version}-pjrt"
        extras = {plugin: "with-cuda"}
        return JaxPackages(f"cuda{cuda_version}", plugins=(plugin, pjrt), extras=extras)

    def rank_defaults(self, place_on_host: int, sharing: int) -> Env:
        return {"JAX_LOCAL_DEVICE_IDS": str(place_on_host)} if sharing > 1 else {}


def _workers(request: HardwareRequest, gpus: int, gpu_memory: int) -> int:
    settings: CudaSettings = request.settings
    limits = {
        "GPU memory": gpus * max(1, int(gpu_memory / _GIB / settings.gpu_gib_per_worker)),
        "the CPU count": request.machine.cpus,
        "host memory": max(1, int(request.machine.memory / _GIB / settings.host_gib_per_worker)),
    }
    scarcest = min(limits, key=limits.__getitem__)
    workers = request.workers or limits[scarcest]
    if workers > limits[scarcest]:
        raise UsageError(
            f"--workers asks for {workers}, but {scarcest} allows {limits[scarcest]}. Lower it, or "
            "change gpu-gib-per-worker or host-gib-per-worker."
        )
    return workers
