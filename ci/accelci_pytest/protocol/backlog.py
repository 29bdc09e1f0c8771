"""The programs of one run that wait for the CPU's compiler, as files that any process can take.

Workers add programs. Backlog processes take them and leave their figures, which accelci reads.
"""

import contextlib
from collections.abc import Iterator
from json import dumps, loads  # A test may patch `json`.
from pathlib import Path
from typing import Any

from accelci_pytest.protocol import files
from accelci_pytest.protocol.events import Figures


def encode_figures(figures: Figures) -> bytes:
    return dumps(figures).encode()


def decode_figures(data: bytes) -> Figures:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return Figures(*map(frozen, loads(data)))


class Backlog:
    def __init__(self, folder: str) -> None:
        self._waiting, self._taken, self._done, self._partial = (
            Path(folder, name) for name in ("waiting", "taken", "done", "partial")
        )

    def create(self) -> None:
        for folder in (self._waiting, self._taken, self._done, self._partial):
            folder.mkdir(parents=True)

    def has(self, key: str) -> bool:
        return files.exists(f"{self._waiting}/{key}") or files.exists(f"{self._taken}/{key}")

    def add(self, key: str, program: bytes) -> None:
        files.write_whole(f"{self._waiting}/{key}", program, str(self._partial))

    def waiting(self) -> list[str]:
        return [path.name for path in self._waiting.iterdir()]

    def take_each(self) -> Iterator[tuple[str, bytes]]:
        """Yield waiting programs. None is taken twice, so one that causes a crash is left out."""
        for key in self.waiting():
            with contextlib.suppress(FileNotFoundError):  # Another process was quicker.
                taken = (self._waiting / key).replace(self._taken / key)
                program = taken.read_bytes()
                taken.write_bytes(b"")  # Free the space, since a program's constants may be large.
                yield key, program

    def finish(self, key: str, figures: Figures) -> None:
        files.write_whole(f"{self._done}/{key}", encode_figures(figures), str(self._partial))

    def finished(self) -> dict[str, Figures]:
        return {path.name: decode_figures(path.read_bytes()) for path in self._done.glob("*")}
