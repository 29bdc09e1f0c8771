"""Track how much HBM each simulated device uses."""

import gc
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

# Adding up the live arrays takes time, so a request below this share of HBM is not checked.
_MIN_LARGE_SHARE = 1 / 256


def is_large(size: int, hbm: int) -> bool:
    return size >= hbm * _MIN_LARGE_SHARE


class Hbm:
    def __init__(self, live: Callable[[], Iterable[tuple[Any, int, int]]], limit: int) -> None:
        """`live` lists the device, the address and the bytes of each shard in HBM."""
        self._live = live
        self.limit = limit
        self._peaks = Counter[int]()

    def is_large(self, size: int) -> bool:
        return is_large(size, self.limit)

    def _buffers(self) -> dict[tuple[int, int], int]:
        # Several arrays may share one buffer, as a shard and its whole do.
        return {(d.id, address): size for d, address, size in self._live()}

    def in_use(self) -> Counter[int]:
        """Return the bytes of the live arrays on each device, by its id, without their padding."""
        used = Counter[int]()
        for (device, _), size in self._buffers().items():
            used[device] += size
        self._peaks |= used
        return used

    def shortage(self, on: Iterable[Any], size: int, arguments: int = 0) -> str | None:
        """Say why `size` more bytes do not fit on these devices, if they do not."""
        ids = [device.id for device in on]
        for _ in range(2):
            used = self.in_use()
            taken = max(arguments, *(used[number] for number in ids))
            if taken + size <= self.limit:
                self._peaks |= Counter({n: max(used[n], arguments) + size for n in ids})
                return None
            gc.collect()  # Arrays that only await the garbage collector must not fail a test.
        return (
            f"RESOURCE_EXHAUSTED: Attempting to allocate {gibibytes(size)}. That was not possible. "
            f"There are {gibibytes(max(self.limit - taken, 0))} free, as live arrays take "
            f"{gibibytes(taken)} of the {gibibytes(self.limit)} of HBM."
        )

    def statistics(self, device: Any) -> dict[str, int]:
        """Return what `memory_stats()` does on a TPU."""
        sizes = [size for (number, _), size in self._buffers().items() if number == device.id]
        self._peaks[device.id] = max(self._peaks[device.id], sum(sizes))
        return {
            "num_allocs": len(sizes),
            "bytes_in_use": sum(sizes),
            "peak_bytes_in_use": self._peaks[device.id],
            "largest_alloc_size": max(sizes, default=0),
            "bytes_limit": self.limit,
            "bytes_reserved": 0,
            "peak_bytes_reserved": 0,
            "bytes_reservable_limit": self.limit,
            "largest_free_block_bytes": max(self.limit - sum(sizes), 0),
        }


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.2f}G"
