"""What libtpu answers, and the store of its answers."""

import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from accelci_pytest.simulation.level import Refused

AnswerT = TypeVar("AnswerT")


@dataclass(frozen=True)
class Accepted:
    """libtpu's results for a program that it has compiled."""

    memory: Mapping[str, int]  # The attributes of JAX's `memory_analysis()`.
    input_shardings: Sequence[str]
    output_shardings: Sequence[str]
    output_memory_kinds: Sequence[str]
    work: Mapping[str, float]  # Some entries of JAX's `cost_analysis()`.
    collectives: Sequence[Sequence[Any]]  # The kind, count and total bytes of each.

    def bytes_for(self, part: str) -> int:
        return self.memory[f"{part}_size_in_bytes"]


@dataclass(frozen=True)
class Listing:
    """A program's text and cost analysis, after libtpu has optimised it."""

    text: str
    cost: Any


class AnswerStore:
    """A cache of libtpu's answers on disk, which workers and runs share."""

    def __init__(self, folders: list[Path]) -> None:
        """The first folder that can be written is used."""
        self._folders = folders

    def get(
        self,
        key: str,
        kind: type[AnswerT],
        ask: Callable[[], AnswerT | Refused],
        keeps_refusal: bool = False,
    ) -> tuple[AnswerT | Refused, bool]:
        """Return the answer, and whether it was stored. One worker asks while the others wait."""
        descriptor = self._open(key)
        with open(descriptor, "r+b", buffering=0) as file:  # noqa: PTH123
            fcntl.flock(file, fcntl.LOCK_EX)
            with contextlib.suppress(ValueError, KeyError, TypeError):  # The file may be partial.
                fields = json.loads(file.read())[key]
                stored = Refused(**fields) if "is_crash" in fields else kind(**fields)
                with contextlib.suppress(OSError):
                    os.utime(descriptor)  # The least recently used are pruned.
                return stored, True
            answer = ask()
            # A refusal names source lines, which the key leaves out, so it would go stale.
            if not isinstance(answer, Refused) or (keeps_refusal and not answer.is_crash):
                with contextlib.suppress(OSError):
                    file.truncate(0)
                    os.pwrite(descriptor, json.dumps({key: vars(answer)}).encode(), 0)
            return answer, False

    def _open(self, key: str) -> int:
        for folder in self._folders[:-1]:
            with contextlib.suppress(OSError):
                return _create(folder / key)
        return _create(self._folders[-1] / key)


def _create(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
