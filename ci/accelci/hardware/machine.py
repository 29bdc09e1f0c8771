"""Find the CPUs and memory that this process may use, within a container's limits."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ChipHolder:
    chip: int
    pid: int
    program: str

    def __str__(self) -> str:
        return f"chip {self.chip} is held by process {self.pid} ({self.program})"


@dataclass(frozen=True)
class Machine:
    cpus: int
    memory: int

    @classmethod
    def detect(cls, sysroot: Path) -> "Machine":
        affinity = getattr(os, "sched_getaffinity", None)  # macOS has none.
        cpus = [len(affinity(0)) if affinity else os.cpu_count() or 1]
        memory = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
        for group in _cgroups(sysroot):
            version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
            for quota in (_numbers(group / "cpu.max"), version_1):
                if len(quota) == 2:
                    cpus.append(math.ceil(quota[0] / quota[1]))
            memory += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
        return cls(min(cpus), min(memory))


def _cgroups(sysroot: Path) -> Iterator[Path]:
    """Yield our cgroups and their ancestors, since a limit at any level applies."""
    with contextlib.suppress(OSError):
        for line in (sysroot / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            own = Path(name.lstrip("/"))
            for level in (own, *own.parents):
                yield sysroot / "sys/fs/cgroup" / controllers / level


def _numbers(path: Path) -> list[int]:
    """Return the positive numbers in a file. "max" and -1 mean that there is no limit."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit() and int(word)]
    except OSError:
        return []
