"""The kinds of accelerator: a module for each, and the table that lists them."""

from accelci.accelerators import cpu, cuda, tpu
from accelci.accelerators.interface import Accelerator, Hardware

__all__ = ["ACCELERATORS", "CPU", "TPU", "Accelerator", "describe"]

TPU, CPU = tpu.TpuAccelerator(), cpu.CpuAccelerator()
ACCELERATORS: dict[str, Accelerator] = {
    accelerator.name: accelerator
    for accelerator in (
        TPU,
        cuda.CudaAccelerator(),
        CPU,
    )
}


def describe(hardware: Hardware) -> str:
    if hardware.kind not in ACCELERATORS:  # A later release may have written the record.
        return f"{hardware.kind.upper()} {hardware.type}"
    return ACCELERATORS[hardware.kind].describe(hardware)
