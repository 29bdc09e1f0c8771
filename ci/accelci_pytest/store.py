"""A cache folder that workers and runs can share, and that a killed process cannot damage."""

import contextlib
import os
import zlib
from pathlib import Path


class SharedStore:
    def __init__(self, folder: str) -> None:
        self._path = Path(folder)

    def get(self, key: str) -> bytes | None:
        try:
            data = (self._path / key).read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path / key)  # The least recently used are pruned.
        return data[4:] if data[4:] and data[:4] == _checksum(data[4:]) else None

    def put(self, key: str, value: bytes) -> None:
        scratch = self._path / f"{os.urandom(8).hex()}.part"
        with contextlib.suppress(OSError):  # A full or read-only cache only costs time.
            try:
                self._path.mkdir(parents=True, exist_ok=True)
                scratch.write_bytes(_checksum(value) + value)
                scratch.replace(self._path / key)
            finally:
                scratch.unlink(missing_ok=True)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "big")
