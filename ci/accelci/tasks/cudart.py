"""cudart.check."""

import os
from collections.abc import Sequence
from pathlib import Path

from invoke import Collection, Context

from accelci.config.values import parse_count
from accelci.tasks.adapter import remainder, task


@task(
    positional=("path",),
    repeated=("also", "include", "exclude", "allow_symbol", "library_path"),
    path="A binary, folder, quoted glob, wheel or static archive.",
    also="Another path. The accelci command takes several without this.",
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
    context: Context,
    path: str,
    also: Sequence[str] | None = None,
    mode: str | None = None,
    cuda_major: str | None = None,
    include: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    allow_symbol: Sequence[str] | None = None,
    library_path: Sequence[str] | None = None,
    strict: bool = False,
    json: bool = False,
) -> None:
    """Check how binaries are linked to the CUDA runtime."""
    from accelci.cudart import check as checker
    from accelci.cudart import collect, policy

    rules = policy.Rules(
        None if mode is None else checker.parse_mode(mode),
        None if cuda_major is None else parse_count(cuda_major, "--cuda-major"),
        tuple(allow_symbol or ()),
        strict,
    )
    selection = collect.Filter(include or (), exclude or ())
    folders = [*(library_path or ()), *filter(None, os.getenv("LD_LIBRARY_PATH", "").split(":"))]
    report = checker.check([path, *(also or ()), *remainder()], Path(), rules, selection, folders)
    if json:
        print(report.as_json())
    else:
        report.show()
    report.conclude()


collection = Collection("cudart", check)
