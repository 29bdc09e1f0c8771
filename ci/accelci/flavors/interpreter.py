"""Find a Python, and read its version, wheel tags and environment markers."""

import json
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import packaging
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.version import Version

from accelci import process, pyenv
from accelci.errors import Unavailable

OLDEST = Version("3.10")  # The oldest that the pytest plugin runs on.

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
    """Find the Python that a path, a command or a version names, or by default accelci's own."""
    if request is None:
        return Path(sys.executable)
    if found := shutil.which(request):
        return Path(found).absolute()  # Resolving the link would lose its venv.
    from uv import find_uv_bin

    pyenv.offer(request)
    output = process.capture([find_uv_bin(), "python", "find", "--no-project", "--", request])
    if output.code:
        raise Unavailable(f"There is no Python {request!r} here. Install it, or name another.")
    return Path(output.stdout.strip()).absolute()


def newest_installed(allowed: SpecifierSet) -> str | None:
    """Return the newest installed version, such as "3.13", that the project allows."""
    from uv import find_uv_bin

    listing = ["python", "list", "--only-installed", "--output-format=json"]
    output = process.capture([find_uv_bin(), "--no-config", *listing])
    releases = [
        Version(python["version"])
        for python in (json.loads(output.stdout) if not output.code else [])
        if (python["implementation"], python["variant"]) == ("cpython", "default")
    ]
    releases += [Version(folder.parent.name) for folder in pyenv.installed().values()]
    usable = [r for r in releases if r in allowed and r >= OLDEST and not r.is_prerelease]
    return f"3.{max(usable).minor}" if usable else None
