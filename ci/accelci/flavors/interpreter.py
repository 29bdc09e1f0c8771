"""This module finds a Python, and what it can install: its version, wheel tags and markers."""

import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import packaging
from packaging.tags import Tag

from accelci import process
from accelci.errors import Unavailable

# The target may be an empty venv, so it borrows our copy of `packaging`.
_QUERY = """
import json, sys
sys.path.append(sys.argv[1])
from packaging import markers, tags
print(json.dumps([markers.default_environment(), [str(tag) for tag in tags.sys_tags()]]))
"""


@dataclass(frozen=True)
class Interpreter:
    path: Path
    markers: Mapping[str, str]
    tags: tuple[Tag, ...]  # The best tag comes first.

    @property
    def version(self) -> str:
        free_threaded = self.tags[0].abi.endswith("t")
        return self.markers["python_version"] + ("t" if free_threaded else "")

    @property
    def platform(self) -> str:
        return f"{self.markers['sys_platform']}-{self.markers['platform_machine']}"

    def __str__(self) -> str:
        return f"Python {self.version} on {self.platform}"


def inspect(python: Path) -> Interpreter:
    site = Path(packaging.__file__).parents[1]
    markers, tags = process.ask_python([python, "-I", "-S", "-c", _QUERY, site])
    return Interpreter(python, markers, tuple(Tag(*tag.split("-")) for tag in tags))


def find(request: str | None) -> Path:
    """Find the Python that a path, a command or a version names. Without a request, it is ours."""
    if request is None:
        return Path(sys.executable)
    if found := shutil.which(request):
        return Path(found).absolute()  # Resolving the link would lose its venv.
    from uv import find_uv_bin

    output = process.capture([find_uv_bin(), "python", "find", "--no-project", "--", request])
    if output.code:
        raise Unavailable(f"There is no Python {request!r} here. Install it, or name another.")
    return Path(output.stdout.strip()).absolute()
