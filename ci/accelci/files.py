"""Read text files in the encodings that people save them in, and write files atomically."""

import contextlib
import hashlib
import itertools
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import webencodings

from accelci.errors import UsageError

MAX_TEXT_BYTES = 16 * 2**20
_BLOCK = 2**20


def decode(data: bytes, name: object) -> str:
    """Read UTF-8, or the UTF-16 that PowerShell's `>` writes, with any line ending."""
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}, line {line}: not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        with path.open("rb") as file:
            # One read of the limit's size would claim that much memory for a small file too.
            blocks = iter(lambda: file.read(_BLOCK), b"")
            data = b"".join(itertools.islice(blocks, limit // _BLOCK + 1))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise UsageError(f"{path} is over the limit of {limit >> 20} MiB. Is it the right file?")
    return decode(data, path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` in one step if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.part")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    # Renaming would put a plain file in the place of /dev/stdout, a pipe or a link.
    is_special = path.is_symlink() or (path.exists() and not path.is_file())
    with contextlib.nullcontext(path) if is_special else replacing(path) as target:
        target.write_text(text, encoding="utf-8", errors="backslashreplace")


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def shown(path: Path) -> str:
    """Return a path for messages, which is relative if it is below the working directory."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative
