"""Read the members of a static archive, in GNU, thin or BSD form."""

import os
from collections.abc import Iterator
from pathlib import Path

from accelci.cudart.window import Damaged, Window, mapped

MAGICS = (b"!<arch>\n", b"!<thin>\n")
_INDEXES = {"/": "I", "/SYM64/": "Q"}


def members(file: Window, folder: Path) -> Iterator[tuple[str, Window]]:
    is_thin = file.read(0, 8) == MAGICS[1]
    offset, long_names = 8, file.part(0, 0, "")
    while offset < file.size:
        raw_name, raw_size, end = file.unpack("16s32x10s2s", offset, "an archive member")
        if end != b"`\n" or not raw_size.strip().isdigit():
            raise Damaged("corrupt: an archive member has no valid header")
        name = os.fsdecode(raw_name).strip()
        elsewhere = is_thin and name not in (*_INDEXES, "//")
        content = file.part(offset + 60, 0 if elsewhere else int(raw_size), "an archive member")
        offset += 60 + content.size + content.size % 2
        if name == "//":
            long_names = content
        elif name in _INDEXES:
            _check_index(content, _INDEXES[name], file.size)
        else:
            name, content = _named(name, content, long_names)
            if elsewhere:
                with mapped(folder / name) as external:
                    yield name, external
            elif not name.startswith("__.SYMDEF"):
                yield name, content


def _check_index(index: Window, word: str, archive_size: int) -> None:
    """Detect an archive that was truncated between two members, which only its index shows."""
    width = 4 if word == "I" else 8
    (count,) = index.unpack(f">{word}", 0, "the archive's index")
    offsets = index.part(width, count * width, "the archive's index").rows(f">{word}")
    if max(offsets, default=(0,))[0] >= archive_size:
        raise Damaged("truncated: the archive's index names members that are gone")


def _named(name: str, content: Window, long_names: Window) -> tuple[str, Window]:
    if name.startswith("#1/") and name[3:].isdecimal():
        length = int(name[3:])
        rest = content.part(length, content.size - length, "a member's name")
        return os.fsdecode(content.read(0, min(length, 4096)).rstrip(b"\0")), rest
    if name.startswith("/") and name[1:].isdecimal():
        name = os.fsdecode(long_names.read(int(name[1:]), 4096).partition(b"\n")[0])
    return name.removesuffix("/"), content
