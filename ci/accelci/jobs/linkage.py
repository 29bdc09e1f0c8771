"""Run the linkage check for `cudart.check`."""

import os
from collections.abc import Sequence
from pathlib import Path

from accelci.cudart import check
from accelci.cudart.collect import Filter
from accelci.cudart.policy import Rules
from accelci.errors import UsageError


def rules(mode: str | None, major: str | None, allowed: Sequence[str], strict: bool) -> Rules:
    if major is not None and not (major.isdecimal() and len(major) < 4):
        raise UsageError(f"--cuda-major: expected a number such as 13, but got {major!r}.")
    linkage = None if mode is None else check.parse_mode(mode)
    return Rules(linkage, None if major is None else int(major), tuple(allowed), strict)


def check_paths(
    paths: Sequence[str], wanted: Rules, selection: Filter, folders: Sequence[str], as_json: bool
) -> None:
    library_path = [*folders, *filter(None, os.getenv("LD_LIBRARY_PATH", "").split(":"))]
    report = check.check(paths, Path(), wanted, selection, library_path)
    if as_json:
        print(report.as_json())
    else:
        report.show()
    report.conclude()
