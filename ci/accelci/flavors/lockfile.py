"""Read and write locks: hashed requirements files, with accelci's metadata in comments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from accelci import files, redact
from accelci.errors import UsageError

FORMAT_VERSION = "1"
HEADER_KEYS = (
    "accelci-lock",
    "flavor",
    "accelerator",
    "python",
    "platform",
    "inputs",
    "uv-settings",
)
# A lock names a source by its setting, so that it holds no URL.
SOURCES = ("nightly-index", "libtpu-links", "wheels")

_NOTE = re.compile(r"#\s*([\w-]+):\s*(\S+)")
_LINE_END = re.compile(r"\r\n?|\n")
_HASH = re.compile(r"\s--hash[=\s]\s*(\w+:[0-9a-fA-F]+)(?!\S)")


class PathRequirement(NamedTuple):
    location: str
    is_editable: bool
    marker: Marker | None


def _path_requirement(text: str) -> PathRequirement | None:
    if not text.startswith(("-e ", ".", "/")):
        return None
    location, _, marker = text.removeprefix("-e ").partition(" ;")
    location = location.strip()
    if location.startswith("file://"):
        location = unquote(urlsplit(location).path)
    return PathRequirement(location, text.startswith("-e "), Marker(marker) if marker else None)


@dataclass(frozen=True)
class Entry:
    requirement: str
    name: str | None = None  # None for a bare path.
    version: Version | None = None  # None for a URL, a path or an entry with a marker.
    hashes: tuple[str, ...] = ()
    source: str | None = None  # One of SOURCES, or None for the ordinary index.
    index: str | None = None  # The name of the project's own index that the package is tied to.

    @property
    def path(self) -> "PathRequirement | None":
        return _path_requirement(self.requirement)

    def folder(self, root: Path) -> Path | None:
        """Return the local folder that the entry is built from, if any."""
        url = "" if self.path else Requirement(self.requirement).url or ""
        if self.path:
            path = root / self.path.location
        elif url.startswith("file://"):
            path = Path(unquote(urlsplit(url).path))
        else:
            return None
        return path if path.is_dir() else None

    def applies(self, markers: Mapping[str, str]) -> bool:
        marker = self.path.marker if self.path else Requirement(self.requirement).marker
        return marker is None or marker.evaluate(dict(markers))

    def for_uv(self) -> str:
        """Format the entry from its parsed parts, so that no unchecked text reaches uv."""
        if self.path:
            text = quote(self.path.location)
        else:
            requirement = Requirement(self.requirement)
            requirement.marker = None
            text = str(requirement)
        return " --hash=".join([text, *self.hashes])

    @property
    def is_direct(self) -> bool:
        """Tell whether the entry comes from a URL or a path, not from an index."""
        return self.name is None or Requirement(self.requirement).url is not None

    def __str__(self) -> str:
        return " \\\n    --hash=".join([self.requirement, *self.hashes])


@dataclass(frozen=True)
class Lock:
    header: Mapping[str, str]
    entries: tuple[Entry, ...]

    @property
    def versions(self) -> dict[str, Version]:
        return {e.name: e.version for e in self.entries if e.name and e.version}

    def for_uv(self, markers: Mapping[str, str]) -> str:
        return "\n".join(entry.for_uv() for entry in self.entries if entry.applies(markers))

    def __str__(self) -> str:
        header = {"accelci-lock": FORMAT_VERSION, **self.header}
        lines = [f"# {key}: {value}" for key, value in header.items()]
        for entry in self.entries:
            lines.append(redact.urls(str(entry)))
            if entry.source:
                lines.append(f"    # source: {entry.source}")
            if entry.index:
                lines.append(f"    # index: {entry.index}")
        return "\n".join(lines) + "\n"


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines of a requirements file with continuations joined, and where each starts."""
    parts: list[str] = []
    for number, line in enumerate([*_LINE_END.split(text), ""], 1):
        line = line.strip()
        if not line.startswith("#"):
            line = re.split(r"\s#", line, maxsplit=1)[0].rstrip()
        elif not parts:
            yield number, line
            continue
        else:
            line = ""
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := " ".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts = []


def parse(text: str, name: str) -> Lock:
    header: dict[str, str] = {}
    entries: list[Entry] = []
    for number, line in logical_lines(text):
        place = f"{name}, line {number}"
        if not line.startswith("#"):
            entries.append(_entry(line, place))
        elif note := _NOTE.fullmatch(line):
            key, value = note[1].lower(), note[2]
            if key == "source" and entries and value in SOURCES:
                entries[-1] = replace(entries[-1], source=value)
            elif key == "index" and entries:
                entries[-1] = replace(entries[-1], index=value)
            elif key in HEADER_KEYS and not entries:
                header[key] = value
    if (version := header.pop("accelci-lock", FORMAT_VERSION)) != FORMAT_VERSION:
        raise UsageError(f"{name} has lock format {version}. Upgrade accelci to read it.")
    return Lock(header, tuple(entries))


def read(path: Path) -> Lock:
    lock = parse(files.read_text(path), files.shown(path))
    if not lock.entries:
        raise UsageError(f"{files.shown(path)} lists no package. Make a lock with `accelci lock`.")
    return lock


def _entry(line: str, place: str) -> Entry:
    hashes = tuple(digest.lower() for digest in _HASH.findall(line))
    text = _HASH.sub("", line).strip()
    try:
        if not text.replace("\t", " ").isprintable():
            raise ValueError
        if _path_requirement(text):
            return Entry(text, hashes=hashes)
        requirement = Requirement(text)
        name = canonicalize_name(requirement.name)
        if requirement.url:
            return Entry(text, name, hashes=hashes)
        (pin,) = requirement.specifier
        if pin.operator in ("==", "==="):
            # A marker may rule the entry out, so its version need not be the installed one.
            return Entry(text, name, None if requirement.marker else Version(pin.version), hashes)
    except (InvalidRequirement, InvalidVersion, ValueError):
        pass
    raise UsageError(
        f"{place}: {text[:80]!r} is not a pinned requirement. A lock holds `name==version` lines "
        "and no options; make one with `accelci lock`."
    )
