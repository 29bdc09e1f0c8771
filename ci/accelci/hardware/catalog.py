"""The catalog of TPU generations, their slices and their names."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from accelci.errors import UsageError, suggestion

Topology = tuple[int, ...]

_PODS_2D = ((2, 2), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16))
_V3_PODS = (*_PODS_2D, (16, 32), (32, 32))
_LITE_PODS = ((1, 1), (2, 4), *_PODS_2D)
_BELOW_A_CUBE = ((2, 2, 1), (2, 2, 2), (2, 2, 4), (2, 4, 4))
_V7X_SLICES = ((1, 1, 1), *_BELOW_A_CUBE)


CHIPS_PER_SLICE_HOST = 4  # The same in every multi-host slice.


@dataclass(frozen=True)
class OnGke:
    label: str  # The value of cloud.google.com/gke-tpu-accelerator.
    machine: str  # The machine type without its chip count, as in ct5p-hightpu for ct5p-hightpu-4t.
    single_host_chips: tuple[int, ...] = (4,)
    # The label and the machine type of a multi-host slice, where they differ.
    slice_label: str | None = None
    slice_machine: str | None = None
    needs_workload_policy: bool = False  # Instead of COMPACT placement.


_ON_GKE = {
    "v3": OnGke("tpu-v3-device", "ct3-hightpu", (4,), "tpu-v3-slice", "ct3p-hightpu"),
    "v4": OnGke("tpu-v4-podslice", "ct4p-hightpu"),
    "v5e": OnGke("tpu-v5-lite-podslice", "ct5lp-hightpu", (1, 4, 8)),
    "v5p": OnGke("tpu-v5p-slice", "ct5p-hightpu"),
    "v6e": OnGke("tpu-v6e-slice", "ct6e-standard", (1, 4, 8)),
    "v7": OnGke("tpu7", "tpu7-standard", (1, 4), needs_workload_policy=True),
    "v7x": OnGke("tpu7x", "tpu7x-standard", (1, 4), needs_workload_policy=True),
}


@dataclass(frozen=True)
class CoreMemory:
    """The on-chip memory of one TensorCore.

    The capacities are from JAX's `tpu_info`. The default limits of v4, v5p, v6e and v7x are those
    that real chips printed.
    """

    vmem_mib: int
    default_vmem_limit_mib: int  # What one kernel may use, unless a flag or the kernel says more.
    smem_kib: int = 1024


_CORE_MEMORY = {
    "v2": CoreMemory(16, 16, smem_kib=16),
    "v3": CoreMemory(16, 16, smem_kib=16),
    "v4": CoreMemory(16, 16),
    "v5e": CoreMemory(128, 16),  # tokamax assumes this limit, and JAX's tests bracket it.
    "v5p": CoreMemory(64, 16),
    "v6e": CoreMemory(128, 32),
    "v7x": CoreMemory(64, 32),
}


@dataclass(frozen=True)
class Generation:
    name: str
    cloud_name: str
    device_kind: str  # As JAX's devices report it.
    cores_per_chip: int
    devices_per_chip: int  # JAX shows the two cores of a v4 or v5p chip as one device.
    hbm_gib: float  # What libtpu lets a program use on one JAX device.
    pci_device: int
    listed_topologies: tuple[Topology, ...]
    max_cube_chips: int = 0  # Larger slices are any box of 4x4x4 cubes, up to this size.
    has_boxes_in_any_order: bool = False  # Otherwise a box's sides go from short to long.
    pci_subsystem: int | None = None
    uses_vfio: bool = True
    is_numbered_by_slot: bool = False  # Otherwise libtpu numbers chips by their nodes' names.
    matrix_unit_takes_vectors: bool = False  # If so, matrix-vector products are rounded too.

    @property
    def libtpu_name(self) -> str:
        return self.cloud_name if self.cloud_name.startswith("tpu") else self.name

    @property
    def gke(self) -> OnGke | None:
        return _ON_GKE.get(self.name)

    @property
    def core_memory(self) -> CoreMemory:
        return _CORE_MEMORY[self.name]


GENERATIONS = {
    generation.name: generation
    for generation in (
        Generation("v2", "v2", "TPU v2", 2, 2, 7.48, 0x27, _PODS_2D,
                   pci_subsystem=0x4E, uses_vfio=False),
        Generation("v3", "v3", "TPU v3", 2, 2, 15.48, 0x27, _V3_PODS, uses_vfio=False),
        Generation("v4", "v4", "TPU v4", 2, 1, 30.75, 0x5E, _BELOW_A_CUBE, 4096,
                   uses_vfio=False, has_boxes_in_any_order=True),
        Generation("v5e", "v5litepod", "TPU v5 lite", 1, 1, 15.75, 0x63, _LITE_PODS),
        Generation("v5p", "v5p", "TPU v5", 2, 1, 95.73, 0x62, _BELOW_A_CUBE, 8960),
        Generation("v6e", "v6e", "TPU v6 lite", 1, 1, 31.24, 0x6F, _LITE_PODS),
        Generation("v7x", "tpu7x", "TPU7x", 2, 2, 94.74, 0x76, _V7X_SLICES, 9216,
                   is_numbered_by_slot=True, matrix_unit_takes_vectors=True),
    )
}  # fmt: skip
# tpu7's slices and machine types are known, but not enough to detect or simulate its chips.
FOR_POOLS = GENERATIONS | {
    "v7": dataclasses.replace(GENERATIONS["v7x"], name="v7", cloud_name="tpu7", max_cube_chips=256)
}


@dataclass(frozen=True)
class TpuType:
    generation: Generation
    topology: Topology

    @property
    def chips(self) -> int:
        return math.prod(self.topology)

    @property
    def devices(self) -> int:
        return self.chips * self.generation.devices_per_chip

    @property
    def fewest_hosts(self) -> int:
        largest_host = max(self.generation.gke.single_host_chips) if self.generation.gke else 4
        return 1 if self.chips <= largest_host else self.chips // CHIPS_PER_SLICE_HOST

    @property
    def name(self) -> str:
        """Return a name that `parse` reads back as the same slice."""
        if usual_topologies(self.generation)[self.chips] != self.topology:
            return f"{self.generation.name}-{topology_name(self.topology)}"
        return type_name(self.generation, self.chips)


def type_name(generation: Generation, chips: int) -> str:
    return f"{generation.name}-{chips * generation.cores_per_chip}"


def topology_name(topology: Topology) -> str:
    return "x".join(map(str, topology))


@functools.cache
def topologies(generation: Generation) -> tuple[Topology, ...]:
    sides = range(4, generation.max_cube_chips // 16 + 1, 4)
    boxes = (
        (x, y, z)
        for x, y in itertools.combinations_with_replacement(sides, 2)
        for z in range(y, generation.max_cube_chips // (x * y) + 1, 4)
    )
    # Among slices of one size, the most compact comes first.
    every = (*generation.listed_topologies, *boxes)
    return tuple(sorted(every, key=lambda topology: (math.prod(topology), sum(topology))))


@functools.cache
def usual_topologies(generation: Generation) -> dict[int, Topology]:
    return {math.prod(topology): topology for topology in reversed(topologies(generation))}


def parse_generation(
    text: str, place: str, known: Mapping[str, Generation] = GENERATIONS
) -> Generation:
    names = {name: g for g in known.values() for name in (g.name, g.cloud_name)}
    if text not in names:
        raise UsageError(f"{place}: unknown TPU generation {text!r}. {suggestion(text, names)}")
    return names[text]


def parse(text: str, place: str, known: Mapping[str, Generation] = GENERATIONS) -> TpuType:
    """Read `v5p-16`, which counts TensorCores as Cloud does, or `v5p-2x2x2`."""
    match = re.fullmatch(r"(\w+)[-_]([0-9]{1,6}(?:x[0-9]{1,6}){0,2})", text.strip().lower())
    if not match:
        usual = [type_name(g, 8 // g.cores_per_chip) for g in GENERATIONS.values()]
        raise UsageError(f"{place}: unknown TPU type {text!r}. {suggestion(text.lower(), usual)}")
    generation = parse_generation(match[1], f"{place} {text}", known)
    numbers = tuple(map(int, match[2].split("x")))
    chips = math.prod(numbers) / (generation.cores_per_chip if len(numbers) == 1 else 1)
    takes_any_order = generation.has_boxes_in_any_order and min(numbers) >= 4
    as_listed = tuple(sorted(numbers)) if takes_any_order else numbers
    if as_listed in topologies(generation):
        return TpuType(generation, numbers)
    if len(numbers) == 1 and chips in usual_topologies(generation):
        return with_chips(generation, int(chips), place)
    raise UsageError(f"{place}: there is no TPU type {text!r}. {_nearest(generation, chips)}")


def with_chips(generation: Generation, chips: int, place: str) -> TpuType:
    if chips not in usual_topologies(generation):
        hint = _nearest(generation, chips)
        raise UsageError(f"{place}: no {generation.name} slice has {chips} chips. {hint}")
    return TpuType(generation, usual_topologies(generation)[chips])


def _nearest(generation: Generation, chips: float) -> str:
    usual = usual_topologies(generation)
    by_distance = sorted(usual, key=lambda size: abs(size - chips))
    names = (
        f"{type_name(generation, size)} ({topology_name(usual[size])})"
        for size in sorted(by_distance[:2])
    )
    return f"Did you mean {' or '.join(names)}?"
