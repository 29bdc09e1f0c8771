"""Write run.json, and read it from a file, a folder or an artifact's zip."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from accelci import files
from accelci.errors import UsageError
from accelci.records.model import Record

FORMAT_VERSION = 1
MAX_RECORD_BYTES = 256 * 2**20
NAME = "run.json"


def write(record: Record, folder: Path) -> None:
    write_file(record, folder / NAME)


def write_file(record: Record, path: Path) -> None:
    counts = record.counts
    data = {"version": FORMAT_VERSION, "counts": counts, **vars(record)}
    indent = 1 if counts.total() < 1000 else None  # Indenting is ten times slower.
    data.pop("cost", None)
    # The cost figures are mostly numbers, so they are never indented.
    cost = json.dumps(record.cost, default=vars, separators=(",", ":"))
    text = json.dumps(data, default=vars, indent=indent).removesuffix("}").rstrip()
    files.write_text(path, f'{text},\n "cost": {cost}\n}}\n')


def read_each(path: Path, may_be_empty: bool = False) -> Iterator[Record]:
    """Yield the records one at a time, since each may be large."""
    is_empty = True
    for name, text in _texts(path):
        is_empty = False
        yield _parse(text, name)
    if is_empty and not may_be_empty:
        raise UsageError(f"There is no {NAME} in {path}. Give a run's artifacts or their zip.")


def read_all(path: Path, may_be_empty: bool = False) -> list[Record]:
    return list(read_each(path, may_be_empty))


def _texts(path: Path) -> Iterator[tuple[str, str]]:
    if path.is_dir():
        for file in sorted([*path.rglob(NAME), *path.glob("*.zip")]):
            yield from _texts(file)
    elif path.is_file() and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)):
        try:
            yield from _zipped_texts(path)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UsageError(f"{path} is a damaged zip ({error}). Download it again.") from None
    else:
        yield str(path), files.read_text(path, MAX_RECORD_BYTES)


def _zipped_texts(path: Path) -> Iterator[tuple[str, str]]:
    with zipfile.ZipFile(path) as archive:  # Nothing is unpacked to disk.
        members = [m for m in archive.infolist() if m.filename.rpartition("/")[2] == NAME]
        if sum(member.file_size for member in members) > MAX_RECORD_BYTES:
            raise UsageError(
                f"{path} holds records over the limit of {MAX_RECORD_BYTES >> 20} MiB."
            )
        for member in members:
            name = f"{path}/{member.filename}"
            yield name, files.decode(archive.read(member), name)


def _parse(text: str, name: str) -> Record:
    try:
        # msgspec's own parser refuses the lone surrogates that stand for bytes outside UTF-8.
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not valid JSON: {error}.") from None
    if not isinstance(data, dict) or "version" not in data:
        raise UsageError(f"{name} is not a run record. Give a {NAME} that accelci wrote.")
    if (version := data["version"]) != FORMAT_VERSION:
        raise UsageError(f"{name} has record format {version!r}. Upgrade accelci to read it.")
    try:
        return msgspec.convert(data, Record)  # Unknown keys are ignored.
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(
            f"{name} cannot be read: {error}. If a newer accelci wrote it, upgrade this one."
        ) from None
