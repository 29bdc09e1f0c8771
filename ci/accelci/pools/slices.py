"""Map a TPU type to GKE's machine types."""

import re
from dataclasses import dataclass

from accelci.config.values import parse_count
from accelci.errors import UsageError
from accelci.hardware import catalog
from accelci.hardware.catalog import TpuType


@dataclass(frozen=True)
class Slice:
    tpu: TpuType
    machine_type: str
    chips_per_host: int
    label: str

    @property
    def hosts(self) -> int:
        return self.tpu.chips // self.chips_per_host

    @property
    def topology(self) -> str:
        return catalog.topology_name(self.tpu.topology)

    def __str__(self) -> str:
        machines = f"{self.hosts} hosts" if self.hosts > 1 else "one host"
        return f"{machines} of {self.machine_type}"


def ways(tpu: TpuType) -> list[Slice]:
    """List the ways in which GKE can provide the type. A single host comes first."""
    gke, found = tpu.generation.gke, []
    if gke is None:
        raise UsageError(f"GKE does not offer TPU {tpu.generation.name}. Use v3 or newer.")
    if tpu.chips in gke.single_host_chips:
        found.append(Slice(tpu, f"{gke.machine}-{tpu.chips}t", tpu.chips, gke.label))
    if tpu.chips > (size := catalog.CHIPS_PER_SLICE_HOST):
        machine = f"{gke.slice_machine or gke.machine}-{size}t"
        found.append(Slice(tpu, machine, size, gke.slice_label or gke.label))
    return found


def _type(text: str, chips: str | bool | None) -> tuple[TpuType, str]:
    """Parse a TPU type, and say how its number was interpreted.

    `chips` is a chip count, or True if the number in `text` counts chips.
    """
    name, *size = re.split("[-_]", text.strip().lower(), maxsplit=1)
    count = parse_count(chips, "--chips") if isinstance(chips, str) and chips else None
    if not size:
        generation = catalog.parse_generation(name, "TYPE", catalog.FOR_POOLS)
        if count is None:
            usual = catalog.type_name(generation, 4)
            raise UsageError(f"Say how large a slice: {usual}, or {name} --chips 4.")
        return catalog.with_chips(generation, count, "--chips"), "--chips counts chips"
    if size[0].isdecimal() and chips in (True, size[0]):
        generation = catalog.parse_generation(name, "TYPE", catalog.FOR_POOLS)
        tpu = catalog.with_chips(generation, parse_count(size[0], "TYPE"), "TYPE")
        return tpu, f"with --chips, {size[0]} counts chips"
    tpu = catalog.parse(text, "TYPE", catalog.FOR_POOLS)
    if count not in (None, tpu.chips):
        raise UsageError(f"{text} has {tpu.chips} chips, not {count}. Try {name} --chips {count}.")
    if not size[0].isdecimal():
        return tpu, f"{size[0]} is the topology"
    return tpu, f"{size[0]} counts TensorCores, {tpu.generation.cores_per_chip} to a chip"


def read(text: str, chips: str | bool | None, machine_type: str | None) -> tuple[Slice, str]:
    """Return the slice, and a sentence that says how the arguments were interpreted."""
    tpu, how = _type(text, chips)
    offered = ways(tpu)
    wanted = (machine_type or offered[0].machine_type).strip().lower()
    chosen = next((way for way in offered if way.machine_type == wanted), None)
    if chosen is None:
        choices = " or ".join(map(str, offered))
        raise UsageError(f"{tpu.name} cannot be made of {machine_type!r}. It is {choices}.")
    noun = "chips" if tpu.chips > 1 else "chip"
    reading = f"Read {text} as {tpu.chips} {tpu.generation.name} {noun}"
    reading += f" ({how}): {chosen.topology} on {chosen}."
    for other in offered:
        if other != chosen:
            reading += f" For {other}, give --machine-type {other.machine_type}."
    return chosen, reading
