"""cudart.check."""

import os
from collections.abc import Sequence
from pathlib import Path

from accelci.errors import UsageError
from accelci.tasks.command import SEVERAL_PATHS, command


@command(
    "cudart.check",
    SEVERAL_PATHS,
    path="A binary, folder, quoted glob, wheel or static archive. Under invoke, more go after --.",
    mode="static, dynamic (or dlopen) or shared. Without it, only report.",
    cuda_major="Fail on a runtime of another major version.",
    include="Judge only files that match this glob. Repeatable.",
    exclude="Leave out files that match this glob. Repeatable.",
    allow_symbol="Accept undefined symbols that match this glob. Repeatable.",
    library_path="Look for dependencies here before LD_LIBRARY_PATH. Repeatable.",
    strict="Exit 3 when a dependency cannot be found.",
    json="Print JSON and nothing else.",
)
def check(
    path: str,
    mode: str | None = None,
    cuda_major: str | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    allow_symbol: Sequence[str] = (),
    library_path: Sequence[str] = (),
    strict: bool = False,
    json: bool = False,
    rest: Sequence[str] = (),
) -> None:
    """Check how binaries are linked to the CUDA runtime."""
    from accelci.cudart import check as checker
    from accelci.cudart import collect, policy

    if cuda_major is not None and not (cuda_major.isdecimal() and len(cuda_major) < 4):
        raise UsageError(f"--cuda-major: expected a number such as 13, but got {cuda_major!r}.")
    rules = policy.Rules(
        None if mode is None else checker.parse_mode(mode),
        None if cuda_major is None else int(cuda_major),
        tuple(allow_symbol),
        strict,
    )
    selection = collect.Filter(include, exclude)
    folders = [*library_path, *filter(None, os.getenv("LD_LIBRARY_PATH", "").split(":"))]
    report = checker.check([path, *rest], Path(), rules, selection, folders)
    if json:
        print(report.as_json())
    else:
        report.show()
    report.conclude()
