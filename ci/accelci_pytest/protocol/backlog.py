"""The programs of one run that wait for the CPU's compiler, as files that any process can take.

Workers add programs. Measuring processes take them and leave their figures, which accelci reads.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from accelci_pytest.protocol.events import Figures


def encode_figures(figures: Figures) -> bytes:
    return json.dumps(figures).encode()


def decode_figures(data: bytes) -> Figures:
    def frozen(value: object) -> object:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return Figures._make(map(frozen, json.loads(data)))


class Backlog:
    def __init__(self, folder: str) -> None:
        self._waiting, self._taken, self._done, self._partial = (
            Path(folder, name) for name in ("waiting", "taken", "done", "partial")
        )

    def create(self) -> None:
        for folder in (self._waiting, self._taken, self._done, self._partial):
            folder.mkdir(parents=True)

    def has(self, key: str) -> bool:
        return (self._waiting / key).exists() or (self._taken / key).exists()

    def add(self, key: str, program: bytes) -> None:
        self._write(self._waiting / key, program)

    def waiting(self) -> list[str]:
        return [path.name for path in self._waiting.iterdir()]

    def take_each(self) -> Iterator[tuple[str, bytes]]:
        """Yield waiting programs. None is taken twice, so one that causes a crash is left out."""
        for key in self.waiting():
            with contextlib.suppress(FileNotFoundError):  # Another process was quicker.
                taken = (self._waiting / key).replace(self._taken / key)
                program = taken.read_bytes()
                taken.write_bytes(b"")  # Its constants may be large.
                yield key, program

    def finish(self, key: str, figures: Figures) -> None:
        self._write(self._done / key, encode_figures(figures))

    def finished(self) -> dict[str, Figures]:
        return {path.name: decode_figures(path.read_bytes()) for path in self._done.glob("*")}

    def _write(self, path: Path, data: bytes) -> None:
        partial = self._partial / os.urandom(8).hex()
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
