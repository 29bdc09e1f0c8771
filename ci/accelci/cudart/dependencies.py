"""Follow DT_NEEDED as the dynamic loader would, without running it."""

import contextlib
import functools
import glob
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from accelci.cudart import facts, names
from accelci.cudart.facts import Facts

Chain = tuple[str, ...]  # Library names, each needed by the one before.


@dataclass
class Closure:
    """What a binary's direct and indirect dependencies turn out to be."""

    runtimes: list[Chain] = field(default_factory=list)  # Each ends in a libcudart.
    missing: list[Chain] = field(default_factory=list)
    # Each ends in a library that is among the checked files, but not where the loader looks.
    out_of_reach: list[Chain] = field(default_factory=list)
    loaded: set[str] = field(default_factory=set)  # The real paths of what the loader does find.
    # Symbols that libraries other than the runtime define.
    provided: set[str] = field(default_factory=set)
    # The runtimes found on the library path, each with the symbols that it defines.
    given_runtimes: dict[str, set[str]] = field(default_factory=dict)


class Resolver:
    def __init__(
        self, library_path: Sequence[str], neighbours: Iterable[Path], wheels: Path
    ) -> None:
        """`neighbours` are the checked files. `wheels` has a folder for each unpacked wheel."""
        self._library_path = list(library_path)
        self._wheels = [f"{os.path.realpath(wheel)}/" for wheel in wheels.iterdir()]
        # A library that the loader would miss is still followed, since it may need the runtime.
        self._neighbours: dict[str, list[str]] = {}
        for path in neighbours:
            self._neighbours.setdefault(path.name, []).append(str(path.parent))
        self._read: dict[str, Facts | None] = {}

    def closures(self, binaries: Mapping[Path, Facts]) -> dict[Path, Closure]:
        found = {path: self._closure(path, own) for path, own in binaries.items()}
        unreached = {path: {chain[-1] for chain in c.out_of_reach} for path, c in found.items()}
        # A library may rely on the search path of the file that loads it.
        for path, closure in found.items():
            if not closure.out_of_reach:
                continue
            for user in found:
                if str(path) in found[user].loaded:
                    lost = unreached[user]
                    closure.out_of_reach = [c for c in closure.out_of_reach if c[-1] in lost]
        return found

    def _closure(self, path: Path, own: Facts) -> Closure:
        result, seen = Closure(), {own.soname}
        queue: deque[tuple[Chain, str, Facts, list[str]]] = deque([((), str(path), own, [])])
        while queue:
            chain, location, requester, inherited = queue.popleft()
            # Dependencies inherit DT_RPATH but not DT_RUNPATH, which also disables DT_RPATH.
            own_rpath = [] if requester.runpath else _expand(requester.rpath, location)
            rpath = own_rpath + inherited
            active_rpath = [] if requester.runpath else rpath
            runpath = _expand(requester.runpath, location)
            for name in requester.needed:
                if name in seen or names.is_driver(name):
                    continue
                seen.add(name)
                found, is_reached = self._find(name, active_rpath, runpath, location, own)
                if found and is_reached:
                    result.loaded.add(os.path.realpath(found[0]))
                elif found:
                    result.out_of_reach.append((*chain, name))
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
        result.out_of_reach += self._unreachable_by_dlopen(str(path), own)
        return result

    def _unreachable_by_dlopen(self, path: str, own: Facts) -> list[Chain]:
        """List the runtimes among the checked files that this file's dlopen would not find.

        dlopen searches as the loader does. A file may try several names, and any one will do.
        """
        if not own.imports_dlopen or own.dlopen_names & set(own.needed):
            return []
        rpath = [] if own.runpath else _expand(own.rpath, path)
        runpath = _expand(own.runpath, path)
        found = {name: self._find(name, rpath, runpath, path, own) for name in own.dlopen_names}
        if any(library and is_reached for library, is_reached in found.values()):
            return []
        return [(name,) for name in sorted(found.keys() & self._neighbours.keys())]

    def _find(
        self, name: str, rpath: list[str], runpath: list[str], requester: str, own: Facts
    ) -> tuple[tuple[str, Facts] | None, bool]:
        """Return the library, and whether the loader would find it."""

        def within(folders: Iterable[str]) -> tuple[str, Facts] | None:
            return self._first_usable((f"{folder or '.'}/{name}" for folder in folders), own)

        wheel = next((each for each in self._wheels if requester.startswith(each)), None)
        nearby = self._neighbours.get(name.rpartition("/")[2], [])
        is_bundled = any(_is_within(folder, wheel) for folder in nearby)
        if "/" in name:
            (path,) = _expand([name], requester)
            is_reached = path.startswith("/") and (_is_within(path, wheel) or not is_bundled)
            return self._first_usable([path], own), is_reached
        rpath, runpath = self._as_installed(rpath, wheel), self._as_installed(runpath, wheel)
        found = within([*rpath, *self._library_path, *runpath, *_system_folders()])
        # An installer moves the rest of a wheel's `.data` folder, to a place that we do not know.
        if wheel and requester.removeprefix(wheel).partition("/")[0].endswith(".data"):
            return found or within(nearby), True
        # A copy elsewhere on this machine says nothing about the one that the wheel ships.
        if is_bundled:
            inside = (folder for folder in rpath + runpath if _is_within(folder, wheel))
            return found or within(nearby), within(inside) is not None
        return found or within([*nearby, *_expand(["$ORIGIN"], requester)]), found is not None

    def _as_installed(self, folders: list[str], wheel: str | None) -> list[str]:
        """Map a search path to the other wheels too, since all share one site-packages."""
        # A relative folder depends on the working directory, so it does not count.
        absolute = [folder for folder in folders if folder.startswith("/")]
        if wheel is None:
            return absolute
        inside = [f for f in map(os.path.normpath, absolute) if f"{f}/".startswith(wheel)]
        others = [other for other in self._wheels if other != wheel]
        return absolute + [other + folder[len(wheel) :] for folder in inside for other in others]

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


def _is_within(path: str, wheel: str | None) -> bool:
    return wheel is not None and f"{os.path.realpath(path)}/".startswith(wheel)


def _expand(folders: Iterable[str], binary: str) -> list[str]:
    origin = os.path.abspath(os.path.dirname(binary))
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
