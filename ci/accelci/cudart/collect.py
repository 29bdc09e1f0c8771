"""From paths, globs and wheels to the binaries in them."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci.cudart import archive, elf, facts
from accelci.errors import UsageError

MAX_ARCHIVE_BYTES = 8 * 2**30  # A static archive, or all of a wheel once unpacked.
MAX_WHEEL_MEMBERS = 200_000

_LIBRARY_NAME = re.compile(r".+\.(so(\.\d+)*|a|o)")
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP)\s*\(")
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class Binary:
    name: str  # As shown to the user.
    path: Path
    problem: str | None = None


@dataclass(frozen=True)
class Filter:
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def keeps(self, name: str) -> bool:
        def matches(patterns: Sequence[str]) -> bool:
            return any(fnmatch.fnmatchcase(f"/{name}", f"*/{p.lstrip('/')}") for p in patterns)

        return not matches(self.exclude) and (not self.include or matches(self.include))


def binaries(patterns: Sequence[str], root: Path, scratch: Path) -> list[Binary]:
    """Every name of every binary. `scratch` takes the wheels' unpacked files."""
    found: list[Binary] = []
    for pattern in patterns:
        if os.path.lexists(root / pattern) and pattern:
            names = [pattern]
        else:
            names = sorted(glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        here = [
            binary
            for name in names
            for file, was_named in _walk(name, root, set())
            for binary in _binaries_in(file, root / file, was_named and name == pattern, scratch)
        ]
        if not names:
            raise UsageError(f"No binary matched: there is no {pattern!r} in {root.absolute()}.")
        found += here
    return found


def _walk(name: str, root: Path, seen: set[Path], top: bool = True) -> Iterator[tuple[str, bool]]:
    path = root / name
    try:
        children = sorted(path.iterdir()) if path.is_dir() else None
    except OSError:
        children = None  # Reported as unreadable.
    if children is None:
        yield name, top
    elif path.resolve() not in seen:  # Links may form a loop.
        seen.add(path.resolve())
        for child in children:
            yield from _walk(
                f"{name.rstrip('/')}/{child.name}".removeprefix("./"), root, seen, False
            )


def _binaries_in(name: str, path: Path, was_named: bool, scratch: Path) -> Iterator[Binary]:
    try:
        if not path.is_file() and not path.is_dir():
            if was_named or _LIBRARY_NAME.fullmatch(path.name):
                yield Binary(name, path)
            return
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        yield Binary(name, path, f"unreadable: {error.strerror}")
        return
    if path.suffix == ".whl":
        yield from _unpack(name, path, scratch / str(len(list(scratch.iterdir()))))
    elif _is_binary(path.name, head) or (was_named and b"\0" in head):
        if head.startswith(archive.MAGICS):
            _refuse_if_too_large(name, path.stat().st_size)
        yield Binary(name, path)


def _is_binary(name: str, head: bytes) -> bool:
    """A library's name counts too, so that one with a ruined header is not passed over."""
    if head.startswith(elf.MAGIC):
        return int.from_bytes(head[18:20], "little") not in facts.DEVICE_MACHINES
    is_script = b"\0" not in head and _LINKER_SCRIPT.search(head)
    return head.startswith(archive.MAGICS) or bool(_LIBRARY_NAME.fullmatch(name) and not is_script)


def _refuse_if_too_large(name: str, size: int, members: int = 0) -> None:
    if size > MAX_ARCHIVE_BYTES or members > MAX_WHEEL_MEMBERS:
        raise UsageError(
            f"{name} is over the limit for archives: {MAX_ARCHIVE_BYTES >> 30} GiB unpacked and "
            f"{MAX_WHEEL_MEMBERS:,} files. Unpack it and check the folder."
        )


def _unpack(name: str, wheel: Path, folder: Path) -> Iterator[Binary]:
    """In the wheel's own layout, since its libraries find each other through $ORIGIN."""
    import zipfile
    import zlib

    folder.mkdir()
    broken = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)
    try:
        with zipfile.ZipFile(wheel) as zipped:
            members = zipped.infolist()
            _refuse_if_too_large(name, sum(member.file_size for member in members), len(members))
            if len({member.filename for member in members}) < len(members):
                raise zipfile.BadZipFile("two of its files have one name")
            for member in members:
                with zipped.open(member) as file:
                    head = file.read(_HEAD_BYTES)
                if _is_binary(member.filename.rpartition("/")[2], head):
                    yield Binary(f"{name}/{member.filename}", Path(zipped.extract(member, folder)))
    except broken as error:
        yield Binary(name, wheel, f"cannot be unpacked: {error}")
