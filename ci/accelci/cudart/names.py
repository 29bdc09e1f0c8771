"""Recognise the CUDA runtime's library and symbol names."""

import functools
import re
from pathlib import Path

# Wheel repair renames it to libcudart-HASH.so.13 or libcudart.HASH.so.12.
_RUNTIME = re.compile(r"libcudart(?:[-.][0-9a-f]{6,})*\.so(?:\.(\d+))?(?:\.\d+)*")
_DRIVER = re.compile(r"libcuda\.so(\.\d+)*")


def is_runtime(library: str) -> bool:
    return _RUNTIME.fullmatch(library.rpartition("/")[2]) is not None


def runtime_major(library: str) -> int | None:
    match = _RUNTIME.fullmatch(library.rpartition("/")[2])
    return int(match[1]) if match and match[1] else None


def is_driver(library: str) -> bool:
    return _DRIVER.fullmatch(library.rpartition("/")[2]) is not None


@functools.cache
def runtime_symbols() -> frozenset[str]:
    """Return every name that libcudart 11.8, 12.9, 13.0 or 13.5 exports."""
    return frozenset(Path(__file__).with_name("symbols.txt").read_text().split())
