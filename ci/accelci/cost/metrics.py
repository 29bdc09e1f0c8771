"""The figures that each level gives, where they come from, and how their values are written."""

from typing import NamedTuple

from accelci.config.cost import Cost
from accelci.records.cost import TinyOperations
from accelci_pytest.protocol import Figures, LevelName


class Metric(NamedTuple):
    name: str
    unit: str  # "bytes", "flops", "nanoseconds" or "count".
    field: str  # Its name in `Figures` and in `--json`.

    def floor(self, limits: Cost) -> float:
        count = limits.floor_compilations if self == COMPILATIONS else limits.floor_collectives
        floors = {
            "bytes": limits.floor_mib * 2**20,
            "flops": limits.floor_gflops * 1e9,
            "nanoseconds": limits.floor_microseconds * 1000,
            "count": count,
        }
        return floors[self.unit]

    def show(self, value: float) -> str:
        step, names = _UNITS[self.unit]
        for name in names[:-1]:
            if value < 999.5:
                return f"{value:.3g}{name}"
            value /= step
        return f"{value:.3g}{names[-1]}" if value < 999.5 else f"{value:.0f}{names[-1]}"


_UNITS = {
    "bytes": (1024, (" B", " KiB", " MiB", " GiB", " TiB")),
    "flops": (1000, ("", " k", " M", " G", " T", " P")),
    "nanoseconds": (1000, (" ns", " us", " ms", " s")),
    "count": (1, ("",)),
}
HBM = Metric("HBM", "bytes", "hbm")
DONATED = Metric("donated", "bytes", "donated")
TEMPORARIES = Metric("temporaries", "bytes", "temporaries")
FLOPS = Metric("FLOPs", "flops", "flops")
BYTES_MOVED = Metric("bytes moved", "bytes", "bytes_moved")
TIME = Metric("time", "nanoseconds", "nanoseconds")
COLLECTIVES = Metric("collectives", "bytes", "collectives")
VMEM = Metric("VMEM", "bytes", "kernels")
COMPILATIONS = Metric("compilations", "count", "compilations")

# The source of each field at each level. A level lacks the fields that it does not list.
SOURCES = {
    LevelName.COMPILER: {
        **dict.fromkeys(("hbm", "flops", "bytes_moved", "nanoseconds", "collectives"), "libtpu"),
        "kernels": "kernel's buffers",
        "compilations": "test run",
    },
    LevelName.LOWERING: {
        **dict.fromkeys(("hbm", "arguments", "results", "donated"), "program"),
        "temporaries": "CPU compiler",
        **dict.fromkeys(("flops", "bytes_moved"), "operations"),
        "collectives": "partitioner",
        "kernels": "kernel's buffers",
        "compilations": "test run",
    },
}


def values(figures: Figures) -> dict[Metric, int]:
    """Map each metric to its value. A kind of collective has two: result bytes and count."""
    plain = (HBM, DONATED, TEMPORARIES, FLOPS, BYTES_MOVED, TIME)
    result = {metric: getattr(figures, metric.field) for metric in plain}
    for kind, _, size in figures.collectives:
        result[COLLECTIVES._replace(name=kind)] = size
    for kind, count, _ in figures.collectives:
        result[Metric(f"{kind} count", "count", "collectives")] = count
    return result


def values_of_tiny(sums: TinyOperations) -> dict[Metric, int]:
    return {FLOPS: sums.flops, BYTES_MOVED: sums.bytes_moved, COLLECTIVES: sums.collective_bytes}
