"""This module finds this host's TPU chips in sysfs, and who holds them in procfs."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from accelci.errors import Unavailable
from accelci.hardware import catalog

GOOGLE_PCI_VENDOR = 0x1AE0


@dataclass(frozen=True)
class Chip:
    index: int
    sysfs: Path
    nodes: tuple[Path, ...]


@dataclass(frozen=True)
class Tpu:
    generation: catalog.Generation
    chips: tuple[Chip, ...]

    @property
    def name(self) -> str:
        return catalog.type_name(self.generation, len(self.chips))


@dataclass(frozen=True)
class ChipHolder:
    chip: int
    pid: int
    program: str

    def __str__(self) -> str:
        return f"chip {self.chip} is held by process {self.pid} ({self.program})"


def detect(sysroot: Path, extra_ids: Mapping[str, str]) -> Tpu | None:
    known = {
        int(device, 16): catalog.parse_generation(name, "tpu-pci-ids")
        for device, name in extra_ids.items()
    }
    slots: dict[str, list[Path]] = {}
    generations = set()
    for function in sorted((sysroot / "sys/bus/pci/devices").glob("*")):
        if generation := _generation_of(function, known):
            generations.add(generation)
            # A v7x chip shows two functions, .0 and .1, in one slot.
            slots.setdefault(function.name.rpartition(".")[0], []).append(function)
    if not generations:
        return None
    if len(generations) > 1:
        names = " and ".join(sorted(generation.name for generation in generations))
        raise Unavailable(f"This host shows both {names} chips. Check tpu-pci-ids.")
    generation = generations.pop()
    chips = tuple(
        Chip(index, functions[0], _nodes(generation, index, functions, sysroot / "dev"))
        for index, functions in enumerate(slots.values())
    )
    return Tpu(generation, chips)


def _read_id(path: Path) -> int | None:
    try:
        return int(path.read_text(), 16)
    except (OSError, ValueError):
        return None


def _generation_of(
    function: Path, known: Mapping[int, catalog.Generation]
) -> catalog.Generation | None:
    if _read_id(function / "vendor") != GOOGLE_PCI_VENDOR:
        return None
    device, subsystem = _read_id(function / "device"), _read_id(function / "subsystem_device")
    if device is not None and device in known:
        return known[device]
    for generation in catalog.GENERATIONS.values():
        if generation.pci_device == device and generation.pci_subsystem in (None, subsystem):
            return generation
    return None


def _nodes(
    generation: catalog.Generation, index: int, functions: list[Path], dev: Path
) -> tuple[Path, ...]:
    if not generation.uses_vfio:
        return (dev / f"accel{index}",)
    # Group numbers do not follow PCI order, and /dev/vfio also holds other devices' groups.
    groups = (function / "iommu_group" for function in functions)
    return tuple(dev / "vfio" / group.readlink().name for group in groups if group.is_symlink())


def holders(chips: Iterable[Chip]) -> list[ChipHolder]:
    """List the processes that have a chip open or claimed, as far as this user may see them."""
    chip_of = {
        os.path.realpath(node): chip.index for chip in chips for node in (chip.sysfs, *chip.nodes)
    }
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    chip = chip_of.get(str(descriptor.readlink()))
                    if chip is not None and int(process.name) != os.getpid():
                        # We take the name alone, since another process's arguments may hold
                        # secrets.
                        program = (process / "comm").read_text(errors="replace").strip()
                        found.add(ChipHolder(chip, int(process.name), program))
    return sorted(found, key=lambda holder: (holder.chip, holder.pid))
