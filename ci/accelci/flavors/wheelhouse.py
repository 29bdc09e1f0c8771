"""Cache wheels under their SHA-256, which is computed here since a source may give none."""

import contextlib
import hashlib
import os
import re
import shutil
import time
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from accelci import files, log
from accelci.errors import Unavailable
from accelci.flavors.package import Metadata, parse_metadata
from accelci.flavors.sources import Source, Wheel

KEEP_UNUSED_DAYS = 14
# The cache folder is the user's to choose, so pruning deletes only names of these forms.
_OURS = re.compile(r"[0-9a-f]{64}|[0-9a-f]{32}|\.[0-9a-f]{32}\.[0-9a-f]{8}\.part")


@dataclass(frozen=True)
class StoredWheel:
    wheel: Wheel
    source: str
    path: Path

    @property
    def sha256(self) -> str:
        return self.path.parent.name

    def metadata(self) -> Metadata:
        with zipfile.ZipFile(self.path) as archive:
            names = [n for n in archive.namelist() if n.endswith(".dist-info/METADATA")]
            return parse_metadata(archive.read(min(names, key=len)).decode(errors="replace"))


class Wheelhouse:
    def __init__(self, cache_dir: Path) -> None:
        self._folder = cache_dir / "wheels"

    def find(self, digests: Collection[str]) -> Path | None:
        for digest in filter(str.isalnum, digests):
            for path in (self._folder / digest).glob("*.whl"):
                with contextlib.suppress(OSError):
                    os.utime(path.parent)
                return path
        return None

    def store(self, source: Source, wheel: Wheel) -> StoredWheel:
        path = self.find([wheel.sha256] if wheel.sha256 else [])
        if path is None:
            self._prune()
            if isinstance(wheel.location, Path):
                path = self._copy(wheel.location, source, wheel)
            else:
                path = self._download(wheel.location, source, wheel)
        return StoredWheel(wheel, source.kind, path)

    def _copy(self, file: Path, source: Source, wheel: Wheel) -> Path:
        digest = files.sha256(file)
        if wheel.sha256 not in (None, digest) or not zipfile.is_zipfile(file):
            raise Unavailable(f"{wheel.filename} from {source} is damaged. {source.remedy}")
        path = self._folder / digest / wheel.filename
        if not path.exists():
            with files.replacing(path) as scratch:
                shutil.copyfile(file, scratch)
        return path

    def _download(self, url: str, source: Source, wheel: Wheel) -> Path:
        with source.get(url) as response:
            # The headers tell an unchanged file from one published again under its name.
            stamp = [response.headers.get(h) for h in ("ETag", "Last-Modified", "Content-Length")]
            note = self._folder / hashlib.sha256(repr([url, stamp]).encode()).hexdigest()[:32]
            if any(stamp[:2]) and note.is_file() and (path := self.find([note.read_text()])):
                return path
            log.info(f"Downloading {wheel.filename}")
            with files.replacing(note) as scratch:
                with scratch.open("wb") as file, log.progress(lambda: f"{file.tell() >> 20} MiB"):
                    file.writelines(response.iter_content(2**20))
                path = self._copy(scratch, source, wheel)
                scratch.write_text(path.parent.name)
        return path

    def _prune(self) -> None:
        for path in (path for path in self._folder.glob("*") if _OURS.fullmatch(path.name)):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > KEEP_UNUSED_DAYS * 86400:
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink()
