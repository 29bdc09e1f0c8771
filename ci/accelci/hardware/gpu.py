"""Find NVIDIA GPUs through NVML, which creates no CUDA context."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from accelci import log
from accelci.errors import Unavailable


@dataclass(frozen=True)
class Gpu:
    selector: str  # The GPU's entry in CUDA_VISIBLE_DEVICES.
    uuid: str
    name: str
    memory: int
    index: int
    mig_name: str | None = None  # The older form of a MIG id, MIG-GPU-<uuid>/<instance>/<compute>.


def detect() -> list[Gpu]:
    """List every GPU. For a GPU in MIG mode, list its instances instead."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return _usable(pynvml)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise Unavailable(
            f"NVML finds no GPU: {error}. Check the NVIDIA driver, and in a container that it "
            "was started with GPUs."
        ) from None


def _usable(nvml: Any) -> list[Gpu]:
    """List the GPUs that this process can open. As in CUDA, the others get no number."""
    found: list[list[Gpu]] = []
    errors = []
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            found.append(list(_devices(nvml, nvml.nvmlDeviceGetHandleByIndex(index), len(found))))
        except nvml.NVMLError as error:
            errors.append((index, error))
    if errors and not found:
        raise errors[0][1]
    for index, cause in errors:
        log.warning(f"GPU {index} is left out, since NVML cannot open it: {cause}.")
    return [gpu for instances in found for gpu in instances]


def _devices(nvml: Any, handle: Any, index: int) -> Iterator[Gpu]:
    def describe(handle: Any, mig_name: str | None = None) -> Gpu:
        uuid, name = nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle)
        memory = 0  # A GPU that shares the host's memory reports none.
        with contextlib.suppress(nvml.NVMLError_NotSupported):
            memory = nvml.nvmlDeviceGetMemoryInfo(handle).total
        return Gpu(uuid, uuid, name, memory, index, mig_name)

    is_mig = False
    with contextlib.suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
        is_mig = nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    if not is_mig:
        yield describe(handle)
        return
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with contextlib.suppress(nvml.NVMLError_NotFound):  # A slot may be empty.
            mig = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
            ids = (
                f"{nvml.nvmlDeviceGetGpuInstanceId(mig)}/{nvml.nvmlDeviceGetComputeInstanceId(mig)}"
            )
            yield describe(mig, f"MIG-{nvml.nvmlDeviceGetUUID(handle)}/{ids}")


def visible(gpus: Sequence[Gpu], mask: str | None) -> list[Gpu]:
    """List the GPUs that CUDA_VISIBLE_DEVICES=`mask` selects. CUDA stops at an invalid entry."""
    if mask is None:
        return list(gpus)
    chosen: list[Gpu] = []
    for entry in map(str.strip, mask.split(",")):
        if entry.isdecimal():
            matches = [gpu for gpu in gpus if gpu.index == int(entry)][:1]
        else:
            is_uuid = entry.startswith(("GPU-", "MIG-"))
            matches = [
                g for g in gpus if is_uuid and (g.uuid.startswith(entry) or g.mig_name == entry)
            ]
        if len(matches) != 1 or any(gpu.uuid == matches[0].uuid for gpu in chosen):
            break
        # Pass the entry on unchanged, since CUDA and NVML may number the GPUs differently.
        chosen.append(replace(matches[0], selector=entry))
    return chosen
