"""Find this host's TPU chips in sysfs, and the processes that hold them in procfs."""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from accelci.errors import Unavailable
from accelci.hardware import catalog
from accelci.hardware.machine import ChipHolder

GOOGLE_PCI_VENDOR = 0x1AE0
# PCI ids that JAX treats as TPUs and the catalog lacks. The last two are the eighth generation's.
_UNCATALOGUED_IDS = (0x0056, 0x007C, 0x0083)
_STORAGE_AND_NETWORK_CLASSES = (0x01, 0x02)
LIBTPU_LOCK_FILE = Path("/tmp/libtpu_lockfile")
_FLOCK = struct.Struct("hhqqi0q")  # Linux's `struct flock` has type, whence, start, length and pid.


@dataclass(frozen=True)
class Chip:
    index: int  # libtpu's number for the chip, as in TPU_VISIBLE_CHIPS.
    sysfs: Path
    nodes: tuple[Path, ...]


@dataclass(frozen=True)
class Tpu:
    generation: catalog.Generation
    chips: tuple[Chip, ...]  # Only those that have a device node.
    chips_on_bus: int

    @property
    def name(self) -> str:
        return catalog.type_name(self.generation, len(self.chips))

    @property
    def missing_nodes(self) -> str | None:
        """Return advice if some chips on the bus have no device node."""
        if len(self.chips) == self.chips_on_bus:
            return None
        nodes = "/dev/vfio" if self.generation.uses_vfio else "/dev/accelN"
        return (
            f"This host has {self.chips_on_bus} TPU {self.generation.name} chips, and "
            f"{len(self.chips) or 'none'} of them can be reached in /dev. Start a container with "
            f"`--device {nodes}` or `--privileged`, which a runner's container-options does, or "
            "give a Kubernetes pod a google.com/tpu limit."
        )


def detect(sysroot: Path, extra_ids: Mapping[str, str]) -> Tpu | None:
    """Find the chips that libtpu would, in its order. Raise for a TPU that cannot be used."""
    known = {
        int(device, 16): catalog.parse_generation(name, "tpu-pci-ids")
        for device, name in extra_ids.items()
    }
    functions = sorted((sysroot / "sys/bus/pci/devices").glob("*"))
    googles = [f for f in functions if _read_id(f / "vendor") == GOOGLE_PCI_VENDOR]
    generation_of = {f: generation for f in googles if (generation := _generation_of(f, known))}
    if not generation_of:
        _refuse_unknown_chips(googles, sysroot)
        return None
    generation, *others = sorted(set(generation_of.values()), key=lambda each: each.name)
    if others:
        names = f"{generation.name} and {others[0].name}"
        raise Unavailable(f"This host shows both {names} chips. Check tpu-pci-ids.")
    slots: dict[str, list[Path]] = {}
    for function in generation_of:  # A v7x chip shows two functions, .0 and .1, in one slot.
        slots.setdefault(function.name.rpartition(".")[0], []).append(function)
    nodes = {
        slot[0]: _vfio_nodes(slot, sysroot)
        if generation.uses_vfio
        else (_accel_node(slot[0], position, sysroot),)
        for position, slot in enumerate(slots.values())
    }
    usable = [first for first in nodes if nodes[first] and nodes[first][0].exists()]
    if not generation.is_numbered_by_slot:
        usable.sort(key=lambda first: nodes[first][0].name)  # As text, so 10 comes before 8.
    chips = tuple(Chip(index, first, nodes[first]) for index, first in enumerate(usable))
    found = Tpu(generation, chips, len(slots))
    if not chips:
        raise Unavailable(found.missing_nodes)
    return found


def _refuse_unknown_chips(functions: Iterable[Path], sysroot: Path) -> None:
    """Raise if one of Google's PCI functions seems to be a TPU that the catalog lacks."""
    for function in functions:
        device = _read_id(function / "device") or 0
        is_passed_through = any(node.exists() for node in _vfio_nodes([function], sysroot))
        # Google's disks and network cards have the same vendor id, and may be bound to VFIO too.
        is_ordinary = (_read_id(function / "class") or 0) >> 16 in _STORAGE_AND_NETWORK_CLASSES
        if device in _UNCATALOGUED_IDS or (is_passed_through and not is_ordinary):
            raise Unavailable(
                f"This host has a TPU of a generation that accelci does not know, with the PCI id "
                f"{device:#06x}. Name the generation that it resembles, as in tpu-pci-ids = "
                f'{{ {device:#06x} = "v7x" }}, or pass --simulate TYPE to do without it.'
            )


def _read_id(path: Path) -> int | None:
    try:
        return int(path.read_text(), 16)
    except (OSError, ValueError):
        return None


def _generation_of(
    function: Path, known: Mapping[int, catalog.Generation]
) -> catalog.Generation | None:
    device, subsystem = _read_id(function / "device"), _read_id(function / "subsystem_device")
    if device is not None and device in known:
        return known[device]
    for generation in catalog.GENERATIONS.values():
        if generation.pci_device == device and generation.pci_subsystem in (None, subsystem):
            return generation
    return None


def _vfio_nodes(functions: Iterable[Path], sysroot: Path) -> tuple[Path, ...]:
    # Group numbers do not follow PCI order, and /dev/vfio also holds other devices' groups.
    groups = (function / "iommu_group" for function in functions)
    return tuple(sysroot / "dev/vfio" / g.readlink().name for g in groups if g.is_symlink())


def _accel_node(function: Path, position: int, sysroot: Path) -> Path:
    """Return a chip's /dev/accelN as the driver reports it, or else by PCI order."""
    for address in (sysroot / "sys/class/accel").glob("accel*/pci_address"):
        if address.read_text().strip() == function.name:
            return sysroot / "dev" / address.parent.name
    return sysroot / f"dev/accel{position}"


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
                        pid = int(process.name)
                        found.add(ChipHolder(chip, pid, _program_of(pid)))
    return sorted(found, key=lambda holder: (holder.chip, holder.pid))


def lock_holder() -> str | None:
    """Say who holds libtpu's lock file, without taking it. A file that nobody holds is harmless."""
    try:
        with LIBTPU_LOCK_FILE.open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except OSError:
        return None
    kind, *_, pid = _FLOCK.unpack(answer)
    if kind == fcntl.F_UNLCK:
        return None
    who = f"process {pid} ({_program_of(pid)})" if pid > 0 else "a process in another container"
    return f"libtpu's lock file {LIBTPU_LOCK_FILE} is held by {who}"


def _program_of(pid: int) -> str:
    """Return a process's name without its arguments, which may hold secrets."""
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return "unknown"
