"""Write the files of a run's artifacts folder, redacting each first.

pytest and cluster steps write elsewhere, so even a killed run leaves no secret in the folder.
"""

import contextlib
import itertools
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from accelci import files, log, terminal_text
from accelci.known_secrets import PiecewiseText, Secrets
from accelci.records import junit, redaction, storage
from accelci.records.model import Record

_BLOCK = 2**20


@dataclass(frozen=True)
class Artifacts:
    folder: Path
    secrets: Secrets

    def save(self, record: Record) -> Record:
        """Write a redacted copy of the record, and return that copy. A run saves repeatedly."""
        redacted = redaction.of_record(record, self.secrets)
        storage.write(redacted, self.folder)
        return redacted

    def write(self, name: str, text: str) -> None:
        """Write a generated file. Secrets that are plain words stay, to keep its format valid."""
        files.write_text(self.folder / name, self.secrets.hide_in_name(text))

    def write_junit(self, name: str, source: Path) -> None:
        if junit.is_whole(source):
            with files.replacing(self.folder / name) as scratch, source.open("rb") as file:
                self._copy(file, scratch, is_xml=True)

    @contextlib.contextmanager
    def log(self, name: str) -> Iterator[Callable[[str], str]]:
        """Yield a function that appends whole lines to a log, and returns what it has written."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        redacting = PiecewiseText(self.secrets)
        with path.open("a", encoding="utf-8", errors="replace") as file:

            def append(lines: str) -> str:
                text = redacting.hide(terminal_text.without_colour(lines))
                file.write(text)
                file.flush()
                return text

            yield append

    def add(self, name: PurePosixPath, source: IO[bytes]) -> None:
        """Copy in a file of the user's, under a numbered name if its own is taken."""
        wanted = self.folder / self.secrets.hide_in_name(str(name))
        path = self._unused_path(wanted)
        with files.replacing(path) as scratch:
            is_changed = self._copy(source, scratch, is_xml=name.suffix == ".xml")
        if is_changed:
            log.warning(f"{files.shown(path)} held a secret, and has asterisks in its place.")
        if path != wanted:
            log.warning(f"{files.shown(wanted)} is taken, so the result is in {files.shown(path)}.")

    def _unused_path(self, wanted: Path) -> Path:
        *folders, name = wanted.relative_to(self.folder).parts
        path = self.folder
        for folder in folders:
            path = next(each for each in _numbered(path / folder) if not each.is_file())
        return next(each for each in _numbered(path / name) if not each.exists())

    def _copy(self, source: IO[bytes], target: Path, is_xml: bool) -> bool:
        """Copy with the secrets hidden, and return whether there were any."""
        is_binary = b"\0" in source.read(_BLOCK)
        source.seek(0)
        with target.open("wb") as file:
            if is_binary:
                return self._copy_binary(source, file)
            if is_xml:
                original = source.read()
                if document := junit.without_secrets(original, self.secrets):
                    file.write(document)
                    return document != original
            source.seek(0)
            return self._copy_text(source, file)

    def _copy_text(self, source: IO[bytes], target: IO[bytes]) -> bool:
        redacting, is_changed = PiecewiseText(self.secrets), False
        while lines := b"".join(source.readlines(_BLOCK)):
            redacted = os.fsencode(redacting.hide(os.fsdecode(lines)))
            target.write(redacted)
            is_changed |= redacted != lines
        return is_changed

    def _copy_binary(self, source: IO[bytes], target: IO[bytes]) -> bool:
        with tempfile.TemporaryFile() as private:
            shutil.copyfileobj(source, private)
            private.flush()
            with mmap.mmap(private.fileno(), 0) as data:
                is_changed = self.secrets.overwrite(data)
                target.write(data)
        return is_changed


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.stem}.{number}{path.suffix}")
