"""This module stores the compiler's answers, which workers and runs share."""

import contextlib
import fcntl
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

Answer = dict[str, Any]


class AnswerStore:
    def __init__(self, folders: list[Path]) -> None:
        """The first folder that can be written is used."""
        self._folders = folders

    def get(self, key: str, compute: Callable[[], Answer]) -> tuple[Answer, bool]:
        """Return the answer, and whether it was there already.

        One worker computes while others wait.
        """
        descriptor = self._open(key)
        with open(descriptor, "r+b", buffering=0) as file:  # noqa: PTH123
            fcntl.flock(file, fcntl.LOCK_EX)
            # The file may be empty, or cut short.
            with contextlib.suppress(ValueError, KeyError, TypeError):
                answer: Answer = json.loads(file.read())[key]
                with contextlib.suppress(OSError):
                    os.utime(descriptor)  # The least recently used are pruned.
                return answer, True
            answer = compute()
            # A crash or a time-out may be this machine's fault, so the next run tries again.
            if not answer.keys() & {"unusable", "crashed"}:
                with contextlib.suppress(OSError):
                    file.truncate(0)
                    os.pwrite(descriptor, json.dumps({key: answer}).encode(), 0)
            return answer, False

    def _open(self, key: str) -> int:
        for folder in self._folders[:-1]:
            with contextlib.suppress(OSError):
                return _create(folder / key)
        return _create(self._folders[-1] / key)


def _create(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
