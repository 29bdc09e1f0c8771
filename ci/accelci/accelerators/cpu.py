"""The CPU as an accelerator, which JAX can show as any number of devices."""

import os
from typing import Protocol

from accelci.accelerators.interface import (
    Accelerator,
    Env,
    Hardware,
    HardwareRequest,
    PhaseDevices,
    Target,
)


class CpuSettings(Protocol):
    cpu_devices: int


class CpuAccelerator(Accelerator):
    name = "cpu"
    unit = "CPUs"
    jax_platforms = "cpu"
    usual_extras = ("cpu",)
    needs_jax = False
    has_hosted_runners = True
    is_scarce = False

    def target(self, request: HardwareRequest) -> Target:
        settings: CpuSettings = request.settings
        cpus, devices = request.machine.cpus, settings.cpu_devices
        return Target(
            Hardware(self.name, os.uname().machine, False, cpus, devices),
            backend="cpu",
            single=PhaseDevices(({},) * (request.workers or cpus), None),
            multi=PhaseDevices((with_cpu_devices({}, devices),), None),
            fixed={"JAX_PLATFORMS": self.jax_platforms},
        )


def with_cpu_devices(lane: Env, count: int) -> Env:
    flag = f"--xla_force_host_platform_device_count={count}"  # For an older JAX.
    return {**lane, "JAX_NUM_CPU_DEVICES": str(count), "XLA_FLAGS": flag}
