"""Locate a run's caches, and keep their total size bounded."""

import contextlib
import hashlib
import os
import platform
import re
from pathlib import Path

from accelci.accelerators.interface import Hardware

# The user chooses the folder, so only files with these names may be pruned.
_OURS = re.compile(
    r"xla/[0-9a-f]{16}/([^/]*-[0-9a-f]{64}|[0-9a-f]{16}\.part)|compile-check/[0-9a-f]{64}"
    r"|cost-figures/[0-9a-f]{16}/([0-9a-f]{64}|[0-9a-f]{16}\.part)"
    r"|timings/[0-9a-f]{16}\.json|sizes/[0-9a-f]{16}"
)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _cpu() -> list[str]:
    """Describe the CPU's model and instructions, since code for one CPU can crash on another."""
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        return re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", first, re.M)
    return [platform.machine(), platform.node()]


def xla_folder(cache: Path, hardware: Hardware, compiler: str) -> Path:
    return cache / "xla" / digest(compiler, hardware.type, hardware.simulated, _cpu())


def answers_folder(cache: Path) -> Path:
    return cache / "compile-check"


def figures_folder(cache: Path, compiler: str, jax: str) -> Path:
    return cache / "cost-figures" / digest(compiler, jax)


def timings_file(cache: Path, root: Path, hardware: Hardware) -> Path:
    return cache / "timings" / f"{digest(str(root), hardware.type, hardware.simulated)}.json"


def prune(cache: Path, max_bytes: int) -> None:
    """Drop the least recently used files. Any of them may vanish at any time without harm."""
    found = []
    for folder, _, names in os.walk(cache):
        within = os.path.relpath(folder, cache)
        for name in (name for name in names if _OURS.fullmatch(f"{within}/{name}")):
            with contextlib.suppress(OSError):
                status = os.lstat(path := f"{folder}/{name}")
                found.append((status.st_mtime, max(status.st_size, status.st_blocks * 512), path))
    excess = sum(size for _, size, _ in found) - max_bytes
    for _, size, path in sorted(found):
        if excess <= 0:
            break
        with contextlib.suppress(OSError):
            Path(path).unlink()
        excess -= size
