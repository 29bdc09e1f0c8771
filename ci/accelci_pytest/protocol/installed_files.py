"""Tell the files of installed packages from those of a checkout."""

import re

_FOLDER = re.compile(r".*/(?:site|dist)-packages/")  # Debian's Python has dist-packages.


def is_installed(file: str) -> bool:
    return _FOLDER.match(file) is not None


def without_folder(file: str) -> str:
    """Return an installed file's path below site-packages. Any other file stays as it is."""
    return file[folder.end() :] if (folder := _FOLDER.match(file)) else file
