"""cudart.check."""

from collections.abc import Sequence

from accelci.tasks.command import command


@command(
    "cudart.check",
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
    from accelci.cudart.collect import Filter
    from accelci.jobs import linkage

    rules = linkage.rules(mode, cuda_major, allow_symbol, strict)
    linkage.check_paths([path, *rest], rules, Filter(include, exclude), library_path, json)
