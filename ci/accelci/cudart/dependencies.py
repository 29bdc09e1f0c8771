"""This module follows DT_NEEDED as the dynamic loader would, without running it."""

import contextlib
import functools
import glob
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from accelci.cudart import facts, names
from accelci.cudart.facts import Facts

Chain = tuple[str, ...]


@dataclass
class Closure:
    runtimes: list[Chain] = field(default_factory=list)  # Each ends in a libcudart.
    missing: list[Chain] = field(default_factory=list)
    # Libraries other than the runtime define these symbols.
    provided: set[str] = field(default_factory=set)
    # The library path has these runtimes. Each one's file leads to the symbols that it defines.
    given_runtimes: dict[str, set[str]] = field(default_factory=dict)


class Resolver:
    def __init__(self, library_path: Sequence[str], neighbours: Iterable[Path]) -> None:
        self._library_path = list(library_path)
        # A build tree has no RPATH to its siblings yet, so what is being checked counts as found.
        self._neighbours: dict[str, list[str]] = {}
        for path in neighbours:
            self._neighbours.setdefault(path.name, []).append(str(path.parent))
        self._read: dict[str, Facts | None] = {}

    def closure(self, path: Path, own: Facts) -> Closure:
        result, seen = Closure(), {own.soname}
        queue: deque[tuple[Chain, str, Facts, list[str]]] = deque([((), str(path), own, [])])
        while queue:
            chain, location, needer, inherited = queue.popleft()
            # DT_RPATH also serves the libraries below; DT_RUNPATH does not, and switches it off.
            rpath = inherited if needer.runpath else _expand(needer.rpath, location) + inherited
            first = [] if needer.runpath else rpath
            folders = [*first, *self._library_path, *_expand(needer.runpath, location)]
            for name in needer.needed:
                if name in seen or names.is_driver(name):
                    continue
                seen.add(name)
                found = self._find(name, folders, location, own)
                if names.is_runtime(name) or (found and names.is_runtime(found[1].soname or "")):
                    result.runtimes.append((*chain, name))
                    given = (f"{folder}/{name}" for folder in self._library_path)
                    if runtime := self._first_usable(given, own):
                        result.given_runtimes[runtime[0]] = runtime[1].defines
                elif found:
                    result.provided |= found[1].defines
                    queue.append(((*chain, name), *found, rpath))
                if found is None:
                    result.missing.append((*chain, name))
        return result

    def _find(
        self, name: str, folders: list[str], needer: str, own: Facts
    ) -> tuple[str, Facts] | None:
        if "/" in name:
            candidates: Iterable[str] = _expand([name], needer)
        else:
            folders = [
                *folders,
                *self._neighbours.get(name, ()),
                *_system_folders(),
                *_expand(["$ORIGIN"], needer),
            ]
            candidates = (f"{folder or '.'}/{name}" for folder in folders)
        return self._first_usable(candidates, own)

    def _first_usable(self, candidates: Iterable[str], own: Facts) -> tuple[str, Facts] | None:
        for candidate in candidates:
            if candidate not in self._read:
                exists = os.path.isfile(candidate)
                self._read[candidate] = (
                    facts.read(Path(candidate), as_dependency=True) if exists else None
                )
            found = self._read[candidate]
            if found and found.is_linked and found.abi == own.abi and not found.damage:
                return candidate, found
        return None


def _expand(folders: Iterable[str], binary: str) -> list[str]:
    origin = binary.rpartition("/")[0] or "."
    return [re.sub(r"\$ORIGIN\b|\$\{ORIGIN\}", lambda _: origin, folder) for folder in folders]


@functools.cache
def _system_folders() -> list[str]:
    return [*_configured_folders("/etc/ld.so.conf", 0), "/lib64", "/usr/lib64", "/lib", "/usr/lib"]


def _configured_folders(file: str, depth: int) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for line in Path(file).read_text(errors="replace").splitlines():
            line = line.partition("#")[0].strip()
            if line.startswith("/"):
                yield line
            elif line.startswith("include ") and depth < 8:
                for included in sorted(glob.glob(str(Path(file).parent / line[8:].strip()))):
                    yield from _configured_folders(included, depth + 1)
