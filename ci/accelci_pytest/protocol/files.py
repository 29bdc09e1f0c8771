"""Read and write whole files from within a test, which may have replaced `open`, `os` or `Path`."""
# ruff: noqa: PTH105, PTH108

from contextlib import suppress
from io import BufferedWriter, FileIO
from os import F_OK, access, replace, unlink, urandom


def exists(path: str) -> bool:
    return access(path, F_OK)


def read(path: str) -> bytes:
    with FileIO(path) as file:
        return file.readall()


def write_whole(path: str, data: bytes, scratch_folder: str) -> None:
    """Write atomically: no reader sees a part of the data, even if the writer is killed."""
    scratch = f"{scratch_folder}/{urandom(8).hex()}.part"
    try:
        with BufferedWriter(FileIO(scratch, "w")) as file:
            file.write(data)
        replace(scratch, path)
    finally:
        with suppress(FileNotFoundError):
            unlink(scratch)
