"""Read parts of a memory-mapped file, with bounds checks and little copying."""

import contextlib
import mmap
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_MAX_STRING = 2**16
_ROWS_AT_ONCE = 4096


class Damaged(Exception):
    """The file is corrupt, truncated or of a kind that cannot be read."""


@dataclass(frozen=True)
class Window:
    """A range of a file's bytes."""

    data: bytes | mmap.mmap
    start: int
    size: int

    def part(self, offset: int, size: int, what: str) -> "Window":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Damaged(f"truncated or corrupt: {what} lies outside the file")
        return Window(self.data, self.start + offset, size)

    def read(self, offset: int, size: int) -> bytes:
        """Read bytes. At the window's end, there may be fewer than were asked for."""
        return self.data[self.start + offset : self.start + min(offset + size, self.size)]

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        part = self.part(offset, struct.calcsize(layout), what)
        return struct.unpack_from(layout, self.data, part.start)

    def rows(self, layout: str) -> Iterator[tuple[Any, ...]]:
        width = struct.calcsize(layout)
        end = self.size - self.size % width
        for offset in range(0, end, width * _ROWS_AT_ONCE):
            chunk = self.read(offset, min(width * _ROWS_AT_ONCE, end - offset))
            yield from struct.iter_unpack(layout, chunk)

    def string(self, offset: int) -> str:
        begin = self.start + min(offset, self.size)
        end = self.data.find(b"\0", begin, min(begin + _MAX_STRING, self.start + self.size))
        if end < 0:
            raise Damaged("corrupt: a name lies outside its string table")
        return os.fsdecode(self.data[begin:end])

    def find_all(self, needle: bytes) -> Iterator[int]:
        end = self.start + self.size
        position = self.data.find(needle, self.start, end)
        while position >= 0:
            yield position - self.start
            position = self.data.find(needle, position + 1, end)

    def search_all(self, pattern: re.Pattern[bytes]) -> list[int]:
        matches = pattern.finditer(self.data, self.start, self.start + self.size)
        return [match.start() - self.start for match in matches]


@contextlib.contextmanager
def mapped(path: Path) -> Iterator[Window]:
    if not path.is_file():
        raise Damaged("not a regular file" if path.exists() else "a link or a name without a file")
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            raise Damaged("an empty file")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield Window(data, 0, len(data))
