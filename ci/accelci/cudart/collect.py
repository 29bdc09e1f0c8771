"""Find the binaries in paths, globs and wheels."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci.cudart import archive, elf, facts
from accelci.errors import UsageError

# The limit for a static archive, or for a whole wheel once it is unpacked.
MAX_ARCHIVE_BYTES = 8 * 2**30
MAX_WHEEL_MEMBERS = 200_000

_LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|a|o)$")
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP)\s*\(")
_HEAD_BYTES = 4096
_IN_SITE_PACKAGES = re.compile(r"^[^/]+\.data/(plat|pure)lib/")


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
    """List every name of every binary. Wheels are unpacked into `scratch`."""
    found: list[Binary] = []
    for pattern in patterns:
        if os.path.lexists(root / pattern) and pattern:
            names = [pattern]
        else:
            names = sorted(glob.glob(pattern, root_dir=root, recursive=True))
        if not names:
            raise UsageError(f"No binary matched: there is no {pattern!r} in {root.absolute()}.")
        for name in names:
            path = str(root / name)
            files: Iterable[tuple[str, str, bool]]
            if Path(path).is_dir():
                files = _walk(name, path, set())
            else:
                files = [(name, path, Path(path).is_file())]
            for file in files:
                found += _binaries_in(*file, was_named=file[0] == pattern, scratch=scratch)
    return found


def _walk(name: str, path: str, seen: set[tuple[int, int]]) -> Iterator[tuple[str, str, bool]]:
    """Yield each name, its path, and whether to try to open it."""
    # pathlib would triple the time here.
    try:
        status = os.stat(path)
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except OSError:
        yield name, path, True  # Opening it fails too, and is reported.
        return
    if (status.st_dev, status.st_ino) in seen:  # Links may form a loop.
        return
    seen.add((status.st_dev, status.st_ino))
    for entry in entries:
        child = f"{name.rstrip('/')}/{entry.name}".removeprefix("./")
        if entry.is_symlink() and not os.path.exists(entry.path):
            yield child, entry.path, False
        elif entry.is_dir():
            yield from _walk(child, entry.path, seen)
        else:
            yield child, entry.path, entry.is_file()


def _binaries_in(
    name: str, path: str, is_file: bool, was_named: bool, scratch: Path
) -> Iterator[Binary]:
    if not is_file:
        if was_named or _LIBRARY_NAME.search(name):
            yield Binary(name, Path(path))
        return
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            head = os.read(descriptor, _HEAD_BYTES)
        finally:
            os.close(descriptor)
    except OSError as error:
        yield Binary(name, Path(path), f"unreadable: {error.strerror}")
        return
    if name.endswith(".whl"):
        yield from _unpack(name, Path(path), scratch / str(len(os.listdir(scratch))))
    elif _is_binary(name, head) or (was_named and (b"\0" in head or elf.MAGIC.startswith(head))):
        if head.startswith(archive.MAGICS):
            _refuse_if_too_large(name, os.stat(path).st_size)
        yield Binary(name, Path(path))


def _is_binary(name: str, head: bytes) -> bool:
    """Recognise a host binary by its header or, in case that is damaged, by a library's name."""
    if head.startswith(elf.MAGIC):
        return int.from_bytes(head[18:20], "little") not in facts.DEVICE_MACHINES
    if head.startswith(archive.MAGICS):
        return True
    return bool(_LIBRARY_NAME.search(name)) and (b"\0" in head or not _LINKER_SCRIPT.search(head))


def _refuse_if_too_large(name: str, size: int, members: int = 0) -> None:
    if size > MAX_ARCHIVE_BYTES or members > MAX_WHEEL_MEMBERS:
        raise UsageError(
            f"{name} is over the limit for archives: {MAX_ARCHIVE_BYTES >> 30} GiB unpacked and "
            f"{MAX_WHEEL_MEMBERS:,} files. Unpack it and check the folder."
        )


def _unpack(name: str, wheel: Path, folder: Path) -> Iterator[Binary]:
    """Unpack a wheel's binaries as an installer would, so that $ORIGIN resolves the same."""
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
                if _is_binary(member.filename, head):
                    shown = f"{name}/{member.filename}"
                    member.filename = _IN_SITE_PACKAGES.sub("", member.filename)
                    yield Binary(shown, Path(zipped.extract(member, folder)))
    except broken as error:
        yield Binary(name, wheel, f"cannot be unpacked: {error}")
