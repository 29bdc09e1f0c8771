"""A cache folder that workers and runs can share, and that a killed process cannot damage."""

import contextlib
import zlib
from os import makedirs, utime  # A test may patch `os`.

from accelci_pytest.protocol import files


class SharedStore:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def get(self, key: str) -> bytes | None:
        try:
            data = files.read(path := f"{self._folder}/{key}")
        except OSError:
            return None
        with contextlib.suppress(OSError):
            utime(path)  # The least recently used are pruned.
        checksum, value = data[:4], data[4:]
        return value if value and checksum == _checksum(value) else None

    def put(self, key: str, value: bytes) -> None:
        with contextlib.suppress(OSError):  # A full or read-only cache only costs time.
            if not files.exists(self._folder):
                makedirs(self._folder, exist_ok=True)  # noqa: PTH103
            files.write_whole(f"{self._folder}/{key}", _checksum(value) + value, self._folder)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "big")
