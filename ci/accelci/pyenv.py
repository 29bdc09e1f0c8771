"""Find pyenv's Pythons. Its shims hide all but the active one from nox and from uv."""

import os
import re
from pathlib import Path


def installed() -> dict[str, Path]:
    """Return the `bin` folder of the newest release of each version such as "3.13"."""
    root = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))  # noqa: PTH111
    releases = [
        (int(match[2]), match[1], folder / "bin")
        for folder in root.glob("versions/*")
        if (match := re.fullmatch(r"(3\.\d+)\.(\d+)", folder.name))
    ]
    return {version: folder for _, version, folder in sorted(releases)}


def offer(version: str | None) -> None:
    """Put that version last on PATH, if pyenv has it, so that any other copy still wins."""
    if folder := installed().get(version or ""):
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}{os.pathsep}{folder}"
